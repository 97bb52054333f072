"""The rewrite of masks of whole rows, which applies only on a GPU."""

import pytest

from support.pytorch import assert_close, torch, with_gradients

F = torch.nn.functional

B, H, T, D = 2, 4, 64, 64


def by_keyword(q, k, v, mask):
    return F.scaled_dot_product_attention(q, k, v, attn_mask=mask)


def by_position(q, k, v, mask):
    return F.scaled_dot_product_attention(q, k, v, mask)


def checkpointed(*arguments):
    return torch.utils.checkpoint.checkpoint(by_keyword, *arguments, use_reentrant=False)


def rewritten(function, *arguments, dynamic=False):
    """Dynamo's graph after the pass, and its inputs. The pass leaves the CPU alone."""
    from tilewright.torch._passes import rewrite_calls

    graphs = []

    def backend(module, inputs):
        rewrite_calls(module, {})
        graphs.append((module, inputs))
        return module

    torch.compile(function, backend=backend, fullgraph=True, dynamic=dynamic)(*arguments)
    return graphs[0]


def moves(function, mask, dynamic=False):
    q = torch.ones(B, H, T, D, device=mask.device if mask is not None else "meta")
    module, _ = rewritten(function, q, q, q, mask, dynamic=dynamic)
    return "".join(each.code for each in module.modules()).count(".narrow(")


@pytest.mark.parametrize("function", [by_keyword, by_position, checkpointed])
def test_only_masks_of_whole_rows_are_moved(function):
    column = torch.ones(T, 1, dtype=torch.bool, device="meta")
    square = column.repeat(1, T)
    assert moves(function, column.expand(B, 1, T, T)) == 1
    assert moves(function, column.float().expand(B, 1, T, T)) == 0
    assert moves(function, square.T) == 0
    assert moves(function, square.expand(B, 1, T, T)) == 0
    assert moves(function, column) == 0
    assert moves(function, None) == 0
    assert moves(function, torch.ones(T, 1, dtype=torch.bool, device="cpu").expand(T, T)) == 0


def test_a_mask_moves_with_dynamic_sizes_but_not_with_dropout():
    mask = torch.ones(T, 1, dtype=torch.bool, device="meta").expand(T, T)
    assert moves(by_keyword, mask, dynamic=True) == 1
    assert moves(lambda *arguments: F.scaled_dot_product_attention(*arguments, 0.5), mask) == 0


@pytest.mark.parametrize("poisoned", [False, True])
def test_a_moved_mask_keeps_results_gradients_and_layout(randn, poisoned):
    def function(q, k, v, rows):
        q, k, v = (x.transpose(1, 2) for x in (q, k, v))
        mask = rows.expand(B, 1, T, 2 * T)
        result = F.scaled_dot_product_attention(q, k, v, mask, scale=0.3, enable_gqa=True)
        return result.view(B * H, T, D)

    q, k, v = randn(B, T, H, D), randn(B, 2 * T, H // 2, D), randn(B, 2 * T, H // 2, D)
    if poisoned:
        v[0, 0, 0, 0] = torch.nan
    arguments = [*(x.requires_grad_() for x in (q, k, v)), randn(B, 1, T, 1) > 0]
    examples = [x.to("meta").detach().requires_grad_(x.requires_grad) for x in arguments]
    module, inputs = rewritten(function, *examples)
    assert ".narrow(" in module.code
    real = dict(zip(map(id, examples), arguments, strict=True))
    actual = with_gradients(lambda *_: module(*(real[id(x)] for x in inputs)), *arguments)
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        expected = with_gradients(function, *arguments)
    # Which gradients a NaN reaches is up to the kernel.
    count = 1 if poisoned else len(expected)
    assert_close(actual[:count], expected[:count], 1e-3)


@pytest.mark.real_gpu
@pytest.mark.parametrize("grad", [False, True])
def test_a_broadcast_mask_gets_a_fused_kernel(randn, grad):
    from torch._inductor.utils import run_and_get_code

    def function(q, k, v, rows):
        return by_keyword(q, k, v, rows.expand(B, 1, T, T))

    # Some rows attend to nothing, and must still come out as zeros.
    arguments = [randn(B, H, T, D, dtype=torch.bfloat16, grad=grad) for _ in range(3)]
    arguments.append(randn(T, 1) > -1)
    fast = torch.compile(function, backend="tilewright", fullgraph=True)
    results, codes = run_and_get_code(with_gradients, fast, *arguments)
    assert "torch.ops.aten._scaled_dot_product_" in codes[0]
    assert_close(results, with_gradients(function, *arguments), 4e-2)
