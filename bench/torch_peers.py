"""The peers that PyTorch offers: its BLAS with every fusion that it has, and Inductor."""

from collections.abc import Callable
from typing import Any

import torch

from bench.epilogue import Head
from bench.problem import Contender, Operands, Problem
from bench.shapes import LONG_NAMES

DTYPES = {short: getattr(torch, long) for short, long in LONG_NAMES.items()}
FP8 = ("e4m3", "e5m2")


def as_tensor(value: Any) -> Any:
    """Return NumPy's array, or each of a pair, as a tensor in the same memory."""
    if isinstance(value, tuple):
        return tuple(map(as_tensor, value))
    if isinstance(value, float | torch.Tensor):
        return value
    bits = torch.from_numpy(value.view(f"i{value.itemsize}"))
    return bits.view(getattr(torch, value.dtype.name))


def _cast(name: str) -> Callable[[Any], Any]:
    dtype = DTYPES[name]
    if name in FP8:
        limit = torch.finfo(dtype).max
        return lambda x: x.clamp(-limit, limit).to(dtype).to(x.dtype)
    if dtype.is_floating_point:
        return lambda x: x.to(dtype).to(x.dtype)
    return lambda x: x.round().clamp(torch.iinfo(dtype).min, torch.iinfo(dtype).max)


FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{x: getattr(torch, x) for x in ("abs", "exp", "log", "sqrt", "rsqrt", "tanh", "erf")},
    **{name: _cast(name) for name in DTYPES},
    "sigmoid": torch.sigmoid,
    "relu": torch.relu,
    "silu": torch.nn.functional.silu,
    "gelu": torch.nn.functional.gelu,
    "gelu_tanh": lambda x: torch.nn.functional.gelu(x, approximate="tanh"),
    "where": lambda condition, x, y: torch.where(condition.bool(), x, y),
    "minimum": lambda x, y: x.clamp(max=y) if torch.is_tensor(x) else y.clamp(max=x),
    "maximum": lambda x, y: x.clamp(min=y) if torch.is_tensor(x) else y.clamp(min=x),
    "clamp": torch.clamp,
    "scale_or_zero": lambda scale, x: scale * x,
    "sum": torch.sum,
    "max": torch.amax,
}


def _eight_bit_product(problem: Problem, device: Any) -> Callable[[Any, Any], Any]:
    """These routes take one layout and no batch, so anything else pays for copies and a loop."""
    one = torch.ones((), device=device)
    out_dtype = DTYPES[problem.operand_dtype]
    fast = bool(problem.options.get("fast_accum"))

    def single(a: Any, b: Any) -> Any:
        a = a.contiguous()
        b = b.t().contiguous().t()
        if problem.dtype == "s8":
            return torch._int_mm(a, b)
        return torch._scaled_mm(a, b, one, one, out_dtype=out_dtype, use_fast_accum=fast)

    if problem.row.batch == 1:
        return single
    return lambda a, b: torch.stack([single(x, y) for x, y in zip(a, b, strict=True)])


def set_precision(problem: Problem) -> None:
    torch.backends.cuda.matmul.allow_tf32 = problem.options.get("precision") == "tf32"


def finish(problem: Problem, known: dict[str, Any]) -> tuple[Any, ...]:
    """Run what is left of the epilogue as eager kernels."""
    result, *stored = problem.epilogue.run(FUNCTIONS, known)
    if "out" in known:
        # PyTorch's own `out=` makes this copy too, where the BLAS cannot take the strides.
        return known["out"].copy_(result), *stored
    return result.to(DTYPES[problem.row.out]), *stored


def eager(problem: Problem, device: Any, fuse: bool) -> Contender:
    """Return the product, with as much of the epilogue as the BLAS takes, then eager kernels."""
    row = problem.row
    epilogue = problem.epilogue
    is_eight_bit = problem.dtype in (*FP8, "s8")
    widens = row.out == "f32" and problem.dtype in ("f16", "bf16")
    wide = {"out_dtype": torch.float32} if widens else {}
    # On a CPU, _addmm_activation fuses nothing, and its GELU is the other one.
    takes_activation = torch.device(device).type == "cuda" and row.batch == 1 and not widens
    head = epilogue.addmm_head(takes_activation) if fuse and not is_eight_bit else None
    eight_bit_product = _eight_bit_product(problem, device) if is_eight_bit else None

    def product(a: Any, b: Any) -> Any:
        if eight_bit_product:
            return eight_bit_product(a, b)
        return torch.bmm(a, b, **wide) if row.batch > 1 else torch.mm(a, b, **wide)

    def fused_product(head: Head, addend: Any, a: Any, b: Any) -> Any:
        if head.activation:
            use_gelu = head.activation == "gelu_tanh"
            return torch._addmm_activation(addend, a, b, alpha=head.alpha, use_gelu=use_gelu)
        function = torch.baddbmm if row.batch > 1 else torch.addmm
        return function(addend, a, b, alpha=head.alpha, **wide)

    def contender(operands: Operands) -> Any:
        a, b, named = operands
        known = dict(named)
        if epilogue.has_acc2:
            known["acc2"] = product(a, b[1])
            b = b[0]
        if head:
            known[head.target] = fused_product(head, named[head.addends[0]], a, b)
        else:
            known["acc"] = product(a, b)
        return finish(problem, known)

    return contender


def inductor(problem: Problem, operands: Operands) -> Contender:
    """Return the same computation under max-autotune, with a dense result like the others'."""
    from torch.fx.experimental.proxy_tensor import make_fx

    plain = eager(problem, operands.a.device, fuse=True)
    names = [name for name, axes in problem.epilogue.operands.items() if axes]

    def flatten(operands: Operands) -> list[Any]:
        factors = operands.b if problem.epilogue.has_acc2 else (operands.b,)
        return [operands.a, *factors, *(operands.named[name] for name in names)]

    def flat(a: Any, *rest: Any) -> Any:
        b = rest[:2] if problem.epilogue.has_acc2 else rest[0]
        tensors = dict(zip(names, rest[problem.b_count :], strict=True))
        return plain(Operands(a, b, operands.named | tensors))

    torch.compiler.reset()
    graph = make_fx(flat)(*flatten(operands))
    compiled = torch.compile(graph, mode="max-autotune-no-cudagraphs", dynamic=False)
    return lambda operands: tuple(x.contiguous() for x in compiled(*flatten(operands)))
