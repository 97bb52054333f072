"""What the tests of tilewright.torch share. Importing this skips a module if PyTorch is missing."""

import pytest

import tilewright as tw

torch = pytest.importorskip("torch", reason="needs PyTorch: make test-torch")

TOLERANCES = {torch.float64: 1e-12, torch.float32: 2e-5, torch.float16: 3e-3, torch.bfloat16: 2e-2}
QUICK_CPP = {"cpp.simdlen": 1, "cpp_cache_precompile_headers": False}


def launches():
    return tw.stats()["launches"]


def assert_close(actual, expected, tolerance=None):
    """Within a tolerance for the dtype, relative to each element and to a typical one."""
    if isinstance(expected, tuple | list):
        for one, other in zip(actual, expected, strict=True):
            assert_close(one, other, tolerance)
        return
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    tolerance = TOLERANCES.get(expected.dtype, 0) if tolerance is None else tolerance
    actual, expected = actual.detach().double(), expected.detach().double()
    typical = expected.nan_to_num(0, 0, 0).abs().mean().item() if expected.numel() else 0
    torch.testing.assert_close(
        actual, expected, rtol=tolerance, atol=2 * tolerance * typical, equal_nan=True
    )


def with_gradients(function, *arguments):
    """The results, then the gradients of a fixed random weighting of them."""
    results = function(*arguments)
    results = list(results) if isinstance(results, tuple | list) else [results]
    leaves = [x for x in arguments if isinstance(x, torch.Tensor) and x.requires_grad]
    if not leaves:
        return results
    generator = torch.Generator().manual_seed(1)
    weights = [torch.randn(x.shape, generator=generator).to(x) for x in results]
    return [*results, *torch.autograd.grad(results, leaves, weights, materialize_grads=True)]


class Interpreter:
    """A back end with Inductor's decompositions and our pass, which then runs the graph as it is.

    It generates no code, so it takes a fraction of the real one's time.
    """

    def __init__(self, **options):
        self.options = options
        self.epilogues = []
        self.left = []  # the operators that are not ours, by name

    def __call__(self, module, inputs):
        from torch._dynamo.backends.common import aot_autograd
        from torch._inductor.decomposition import select_decomp_table

        from tilewright.torch._backend import Partitioner
        from tilewright.torch._passes import rewrite_calls

        rewrite_calls(module, self.options).report()
        return aot_autograd(
            fw_compiler=self._fuse,
            decompositions=select_decomp_table(),
            partition_fn=Partitioner(self.options),
        )(module, inputs)

    def _fuse(self, module, _inputs):
        from functorch.compile import make_boxed_func
        from torch._inductor.fx_passes.post_grad import view_to_reshape

        from tilewright.torch._lowering import FUSED
        from tilewright.torch._nodes import is_view
        from tilewright.torch._passes import fuse_products

        view_to_reshape(module)
        fuse_products(module.graph, self.options)
        module.graph.lint()
        module.recompile()
        for node in module.graph.nodes:
            if node.target is FUSED:
                self.epilogues.append(node.args[3])
            elif (
                isinstance(node.target, torch._ops.OpOverload)
                and not is_view(node)
                and node.target is not torch.ops.aten.sym_size.int
            ):
                self.left.append(node.target.overloadpacket.__name__)
        return make_boxed_func(module)


def check(function, *arguments, tolerance=None, dynamic=False, **options):
    interpreter = Interpreter(**options)
    compiled = torch.compile(function, backend=interpreter, fullgraph=True, dynamic=dynamic)
    results = with_gradients(compiled, *arguments)
    if tolerance is not None and results[0].dtype == torch.float64:
        # Some of PyTorch's CUDA kernels, such as hardswish, hold their constants in f32.
        arguments = [x.detach().cpu().requires_grad_(x.requires_grad) for x in arguments]
        results = [result.cpu() for result in results]
    assert_close(results, with_gradients(function, *arguments), tolerance)
    return interpreter


def free_arithmetic(monkeypatch):
    """A GPU leaves functions to Inductor at a short K, which would leave a test nothing to see."""
    from tilewright.torch import _costs

    monkeypatch.setattr(_costs, "_INSTRUCTION", 0)
