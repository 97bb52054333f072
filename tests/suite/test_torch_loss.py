"""twt.linear_cross_entropy, beside PyTorch's loss of whole logits in f64."""

import math

import pytest

import tilewright as tw
from support.pytorch import assert_close, torch, with_gradients

twt = pytest.importorskip("tilewright.torch")
F = torch.nn.functional

TOKENS, CLASSES, WIDTH = (3, 7), 131, 24
BF16, F32, F64 = torch.bfloat16, torch.float32, torch.float64


def plain(x, weight, target, softcap=None, **options):
    logits = F.linear(x.double(), weight.double())
    logits = logits if softcap is None else softcap * (logits / softcap).tanh()
    loss = F.cross_entropy(logits.flatten(0, -2), target.flatten().long(), **options)
    return loss.view(target.shape if loss.dim() else ()).to(torch.promote_types(x.dtype, F32))


@pytest.fixture
def problem(randn, device):
    def make(dtype=F32):
        target = torch.randint(0, CLASSES, TOKENS, device=device)
        target[1, :3] = -100
        x, weight = randn(*TOKENS, WIDTH, dtype=dtype), randn(CLASSES, WIDTH, dtype=dtype) / 2
        return x.requires_grad_(), weight.requires_grad_(), target

    return make


@pytest.mark.parametrize("dtype", [F64, F32, BF16, torch.float16])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"reduction": "none", "softcap": 3.0},
        {"reduction": "sum", "label_smoothing": 0.2, "softcap": 5.0},
    ],
    ids=str,
)
def test_the_loss_and_its_gradients(problem, dtype, options):
    arguments = problem(dtype)
    actual, expected = (
        with_gradients(lambda *x, f=function: f(*x, **options), *arguments)
        for function in (twt.linear_cross_entropy, plain)
    )
    # The gradients of a sum in bf16 come from rounded logits, as PyTorch's do.
    is_rounded = dtype == BF16 and options.get("reduction") != "none"
    assert_close(actual[0], expected[0])
    assert_close(actual, expected, 0.1 if is_rounded else 1e-2 if dtype == torch.float16 else None)


def test_known_values(device):
    x, target = torch.ones(2, 1, device=device), torch.tensor([3, 1], device=device)
    weight = torch.arange(4.0, device=device)[:, None]
    loss = twt.linear_cross_entropy(x, weight, target, ignore_index=1, label_smoothing=0.1)
    assert loss.item() == pytest.approx(0.59019, abs=1e-5)
    # A column past the last would have the logit 0, and so change the sum.
    loss = twt.linear_cross_entropy(x, x.new_full((131, 1), -20), target, softcap=1.0)
    assert loss.item() == pytest.approx(math.log(131))


def test_frozen_weights_and_no_tokens(problem):
    x, weight, target = problem()
    frozen = x, weight.detach(), target.int()
    assert_close(with_gradients(twt.linear_cross_entropy, *frozen), with_gradients(plain, *frozen))
    for none in ((x[:0], weight, target[:0]), (x, weight, torch.full_like(target, -100))):
        loss = twt.linear_cross_entropy(*none)
        assert loss.isnan()
        assert not torch.autograd.grad(loss, weight)[0].any()


def test_no_call_stores_all_the_logits(problem, monkeypatch):
    from tilewright.torch import _loss

    sizes = []

    def product(*arguments, real=_loss.product, **keywords):
        results = real(*arguments, **keywords)
        sizes.extend(x.numel() for x in (results if isinstance(results, tuple) else [results]))
        return results

    monkeypatch.setattr(_loss, "product", product)
    x, weight, target = problem()
    with_gradients(twt.linear_cross_entropy, x, weight.detach(), target)
    assert max(sizes) == math.ceil(target.numel() / 4) * CLASSES


def test_a_mean_takes_three_products_and_its_graph_can_be_kept(problem):
    from torch.utils.flop_counter import FlopCounterMode

    *inputs, target = problem()
    expected = torch.autograd.grad(3 * plain(*inputs, target), inputs)
    with FlopCounterMode(display=False) as counter:
        loss = 3 * twt.linear_cross_entropy(*inputs, target)
        first = torch.autograd.grad(loss, inputs, retain_graph=True)
    assert counter.get_total_flops() == 6 * target.numel() * CLASSES * WIDTH
    assert_close([*first, *torch.autograd.grad(loss, inputs)], [*expected, *expected])


@pytest.mark.parametrize("size", [1, 1e5])
def test_gradients_in_bf16_are_those_of_the_rounded_logits(problem, size):
    x, weight, target = problem(BF16)
    x = (x.detach() * size).requires_grad_()
    exact = F.linear(x.double(), weight.double()).flatten(0, 1)
    rounded = exact + (exact.to(BF16) - exact).detach()
    losses = twt.linear_cross_entropy(x, weight, target), F.cross_entropy(rounded, target.flatten())
    assert_close(*(torch.autograd.grad(loss, (x, weight)) for loss in losses))


def test_it_composes(problem, device):
    arguments = x, weight, target = problem()
    expected = with_gradients(plain, *arguments)
    compiled = torch.compile(twt.linear_cross_entropy, fullgraph=True)
    assert_close(with_gradients(compiled, *arguments), expected)

    class Loss(torch.nn.Module):
        def forward(self, *arguments):
            return twt.linear_cross_entropy(*arguments)

    exported = torch.export.export(Loss(), arguments).module()
    assert_close(with_gradients(exported, *arguments), expected)

    def by_sample(loss):
        return torch.vmap(torch.func.grad(loss, (0, 1)), (0, None, 0))(*arguments)

    assert_close(by_sample(twt.linear_cross_entropy), by_sample(plain))
    with torch.autocast(device, BF16):
        loss = twt.linear_cross_entropy(*arguments)
    assert_close(loss, plain(x.to(BF16), weight.to(BF16), target))
    assert torch.autograd.grad(loss, weight)[0].dtype == F32


def test_a_missing_derivative_is_an_error(problem):
    x, weight, target = problem()
    (of_x,) = torch.autograd.grad(twt.linear_cross_entropy(x, weight, target), x, create_graph=True)
    with pytest.raises(tw.UnsupportedError, match="no second derivative"):
        of_x.square().sum().backward()
    with pytest.raises(tw.UnsupportedError, match="no tangent"):
        torch.func.jvp(lambda x: twt.linear_cross_entropy(x, weight, target), (x,), (x,))


@pytest.mark.host
def test_mistakes(problem):
    x, weight, target = problem()
    for arguments, options, message in (
        ((x, weight.T, target), {}, "a row for each class"),
        ((x, weight, target.T), {}, r"'target' must have shape \(3, 7\)"),
        ((x, weight, target.float()), {}, "int64 or int32"),
        ((x, weight.double(), target), {}, "float32 and torch.float64"),
        ((x, weight, target), {"reduction": "max"}, "'reduction'"),
        ((x, weight, target), {"label_smoothing": 2}, "'label_smoothing'"),
        ((x, weight, target), {"softcap": 0}, "'softcap'"),
    ):
        with pytest.raises(tw.Error, match=message):
            twt.linear_cross_entropy(*arguments, **options)
    with pytest.raises(RuntimeError, match="neither ignore_index nor from 0 to 130"):
        twt.linear_cross_entropy(x, weight, target + 131)
