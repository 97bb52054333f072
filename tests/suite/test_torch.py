"""PyTorch tensors, on the CPU or on the real GPU."""

import numpy as np
import pytest

import tilewright as tw
from support import data, reference
from support.backend import output_of, start_python


@pytest.fixture
def torch(backend):
    if backend.name == "emulator":
        pytest.skip("PyTorch cannot use the emulated GPU")
    module = pytest.importorskip("torch", reason="needs PyTorch: pip install torch")
    module.manual_seed(0)
    return module


def to_torch(torch, values, device):
    bits = torch.from_numpy(values.view(f"i{values.itemsize}")).to(device)
    return bits.view(getattr(torch, values.dtype.name))


def to_numpy(torch, tensor):
    dtype = np.dtype(str(tensor.dtype).removeprefix("torch."))
    return tensor.view(getattr(torch, f"int{8 * dtype.itemsize}")).cpu().numpy().view(dtype)


@pytest.mark.parametrize("dtype", data.INPUT_DTYPES)
def test_every_dtype(torch, device, rng, dtype):
    a, w = (data.normal(rng, (144, 160), dtype) for _ in range(2))
    result = tw.matmul(to_torch(torch, a, device)[16:, 16:], to_torch(torch, w, device)[:, 16:].T)
    assert type(result) is torch.Tensor
    assert result.device.type == device
    assert result.is_contiguous()
    reference.assert_matches(
        to_numpy(torch, result), a[16:, 16:], w[:, 16:].T, on_gpu=device != "cpu"
    )


def test_operands_and_outputs(torch, device, rng):
    arrays = {"bias": data.normal(rng, (80,)), "gain": data.normal(rng, (), "f32")}
    a, b = data.normal(rng, (3, 72, 40)), data.normal(rng, (40, 80))
    epilogue = "pre[m,n] = acc * gain + bias[n]; total[] = sum(pre); gelu(pre)"
    tensors = {name: to_torch(torch, x, device) for name, x in arrays.items()}
    factors = (to_torch(torch, x, device) for x in (a, b))
    results = tw.matmul(*factors, epilogue, out_dtype=torch.float32, **tensors)
    results = tuple(to_numpy(torch, x) for x in results)
    reference.assert_matches(results, a, b, epilogue, out_dtype="f32", **arrays)


def test_results_are_ordinary_tensors(torch, device):
    a = torch.ones(8, 8, dtype=torch.bfloat16, device=device)
    assert tw.matmul(a, a).resize_(1000)[:64].eq(8).all()
    assert tw.matmul(a[0], a[0]).item() == 8
    assert tw.matmul(a[:0], a).shape == (0, 8)
    with torch.inference_mode():
        result = tw.matmul(a, a)
        assert result.is_inference()
        assert tw.matmul(a, -a, out=result).eq(-8).all()


def test_results_of_many_shapes_and_dtypes_in_turn(torch, device):
    """More of them than the binding remembers, twice over."""
    x = torch.ones(40, 16, dtype=torch.bfloat16, device=device)
    for m in [*range(1, 41)] * 2:
        for leading in ((), (1,), (1, 1, 1)):
            for dtype in (torch.bfloat16, torch.float32):
                result = tw.matmul(x[:m].expand(*leading, m, 16), x[:16], out_dtype=dtype)
                assert (result.shape, result.dtype) == ((*leading, m, 16), dtype)
                assert result.is_contiguous()
                assert result.eq(16).all()


def test_a_needed_gradient_is_refused(torch, device):
    x = torch.ones(8, 8, dtype=torch.bfloat16, device=device)
    weight = torch.nn.Parameter(x.clone())
    with pytest.raises(tw.ArgumentValueError, match=r"'b' requires a gradient.*tilewright\.torch"):
        tw.matmul(x, weight)
    with pytest.raises(tw.ArgumentValueError, match="'bias' requires a gradient"):
        tw.matmul(x, x, "acc + bias[n]", bias=weight[0])
    assert tw.explain(x, weight)
    with torch.no_grad():
        assert tw.matmul(weight, x).eq(8).all()


def test_autograd_notices_a_written_output(torch, device):
    x = torch.ones(8, 8, dtype=torch.bfloat16, device=device)
    saved = x.clone()
    loss = (torch.nn.Parameter(x.clone()) * saved).sum()
    tw.matmul(x, x, out=saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_lazily_negated_view(torch, device):
    x = torch.ones(8, 8, device=device)
    negated = torch.complex(x, x).conj().imag
    assert negated.is_neg()
    for _ in range(2):
        assert tw.explain(x, negated)
        assert tw.matmul(x, torch.complex(x, x).imag).eq(8).all()
        assert tw.matmul(x, negated).eq(-8).all()
    with pytest.raises(tw.ArgumentValueError, match="negated"):
        tw.matmul(x, x, out=negated)


def test_familiar_tensors_are_read_without_asking_pytorch(torch, device):
    if not torch.__version__.startswith(tw._arrays._KNOWN_TORCHES):
        pytest.skip("this PyTorch's objects are not known")
    asked = []

    class Listener(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, _types, args=(), kwargs=None):
            asked.append(function)
            return function(*args, **(kwargs or {}))

    x = torch.randint(-3, 4, (40, 48), device=device).bfloat16()
    weight = torch.nn.Parameter(x.clone())
    with torch.no_grad():
        pairs = [(x, weight.T), (x[8:, 16:], x[:32, 8:]), (x[0], x[1]), (x[None, None, None], x.T)]
        for a, b in pairs:
            tw.matmul(a, b)
            with Listener():
                result = tw.matmul(a, b)
            assert result.equal((a.float() @ b.float()).bfloat16())
    assert not asked


def test_a_familiar_tensor_that_changes(torch, device):
    x = torch.ones(8, 8, device=device)
    base = x.clone()
    view = base.T
    assert tw.matmul(x, view).eq(8).all()
    base.data = torch.full((8, 16), 2.0, device=device)
    assert tw.matmul(x, base).equal(torch.full((8, 16), 16.0, device=device))
    assert tw.matmul(x.view(1, 1, 1, 1, 8, 8), x).shape == (1, 1, 1, 1, 8, 8)
    base.requires_grad_()
    with pytest.raises(tw.ArgumentValueError, match="'b' requires a gradient"):
        tw.matmul(x, view)


@pytest.mark.parametrize("offset", [0, 64])
@pytest.mark.parametrize("name", ["a", "b", "c", "pre", "out"])
def test_a_view_of_freed_storage_is_refused(torch, device, name, offset):
    """FSDP leaves parameters so. Only the first of these is read without asking PyTorch."""

    class Subclass(torch.Tensor):
        pass

    for rank, kind in ((2, torch.Tensor), (2, Subclass), (6, torch.Tensor)):
        shape = (1,) * (rank - 2) + (8, 8)
        tensors = {x: torch.ones(shape, device=device) for x in ("a", "b", "c", "pre", "out")}
        tensors[name] = torch.ones(128, device=device)[offset:][:64].view(shape).as_subclass(kind)
        freed = tensors[name].untyped_storage()
        arguments = tensors.pop("a"), tensors.pop("b"), "pre[m,n] = acc + c[m,n]; pre"
        assert tw.matmul(*arguments, **tensors)[0].eq(9).all()
        freed.resize_(0)
        with pytest.raises(tw.ArgumentValueError, match=f"'{name}'"):
            tw.matmul(*arguments, **tensors)


def test_a_dual_tensor_is_refused(torch, device):
    forward_ad = torch.autograd.forward_ad
    x = torch.ones(8, 8, device=device)
    assert tw.matmul(x, x.T).eq(8).all()
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(x.clone(), x)
        for name, call in {
            "a": lambda: tw.matmul(dual, x),
            "b": lambda: tw.compile(x, dual.T)(x, dual.T),
            "bias": lambda: tw.matmul(x, x, "acc + bias[n]", bias=dual[0]),
            "out": lambda: tw.matmul(x, x, out=dual),
        }.items():
            # Forward mode goes on under no_grad.
            with torch.no_grad(), pytest.raises(tw.ArgumentValueError, match=f"'{name}' is a dual"):
                call()
        assert tw.matmul(dual.detach(), x.T).eq(8).all()
        with torch._C._AutoDispatchBelowADInplaceOrView():  # as inside an operator's kernel
            assert tw.matmul(x, x.view(1, 1, 1, 1, 8, 8)).eq(8).all()
        with torch.inference_mode():
            assert tw.matmul(x, torch.ones(1, 1, 1, 1, 8, 8, device=device)).eq(8).all()
    assert tw.matmul(dual, x).eq(8).all()
    with pytest.raises(tw.Error, match="'a'"):
        torch.func.jvp(lambda a: tw.matmul(a, x), (x,), (x,))


def test_a_copy_on_write_output_is_copied_first(torch, device):
    x = torch.ones(8, 8, device=device)
    for _ in range(2):
        original = x.clone()
        assert tw.matmul(x, x, out=torch._lazy_clone(original)).eq(8).all()
        assert original.eq(1).all()


def test_tensors_that_cannot_be_read(torch, device):
    x = torch.ones(8, 8, device=device)
    assert tw.matmul(x, x).eq(8).all()
    with pytest.raises(tw.Error, match="'b'"):
        torch.vmap(lambda b: tw.matmul(x, b))(x[None])
    for b in (x.to("meta"), x.cpu().to_sparse(), x.long(), x.bool()):
        with pytest.raises(tw.Error, match="'b'"):
            tw.matmul(x, b)


@pytest.mark.usefixtures("torch")
def test_without_the_exchange_table_or_private_functions(device):
    code = f"""
        import torch, tilewright as tw
        from unittest import mock
        x = torch.arange(256, device="{device}").view(16, 16).remainder(5).bfloat16()
        with (
            mock.patch.object(torch.Tensor, "__dlpack_c_exchange_api__", None, create=True),
            mock.patch.object(torch, "_C", object()),
        ):
            library = tw._arrays.library_of(torch.Tensor)
        assert library.exchange is library.quick_empty_cpu is library.extension is None
        tw._arrays._torch_library = lambda *_: library
        out = torch.empty(16, 8, dtype=x.dtype, device=x.device)
        for result in (tw.matmul(x.T, x[:, 8:]), tw.matmul(x.T, x[:, 8:], out=out)):
            assert result.equal(x.T @ x[:, 8:])
        print(out._version)
    """
    assert output_of(start_python(code)) == "1\n"
