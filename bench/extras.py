"""What statistics and quantising add to a product on a GPU, and what the loss and packing take."""

import argparse
import functools
import statistics
import time
from typing import Any

import torch

import tilewright as tw
import tilewright.torch as twt
from bench.check import require_near
from bench.gpu import Gpu
from bench.problem import Operands, Problem
from bench.shapes import Row

VOCABULARY, WIDTH = 128256, 4096
STATISTICS = "lse[m] = logsumexp(acc); hit[m] = sum(where(n == target[m], acc, 0))"
ARGMAX = "best[m] = argmax(acc)"
SWIGLU = "silu(acc) * acc2"
QUANTISED = f"h = {SWIGLU}; s[m,n/128] = maximum(block_max(abs(h), 128), 1e-4) / 448; e4m3(h / s)"
# The name, M, N, the epilogue, and the one that it is held against.
CASES = [
    ("statistics", 4096, VOCABULARY, STATISTICS, "acc"),
    ("argmax", 4096, VOCABULARY, ARGMAX, "acc"),
    ("argmax-16", 16, VOCABULARY, ARGMAX, "acc"),
    ("swiglu-fp8", 4096, 14336, QUANTISED, SWIGLU),
]
LOSS_TOKENS = 8192
LOSS_TURNS = 7
# The weights of Llama 2 7B, as N and K.
LAYERS_OF_7B = 32 * [*4 * [(4096, 4096)], *2 * [(11008, 4096)], (4096, 11008)]


def _check(name: str, results: Any, plain: Any, target: Any) -> None:
    """`plain` is the other epilogue's result, in f32."""
    if name == "statistics":
        require_near(name, results[0], plain.logsumexp(1), 1e-4)
        require_near(name, results[1], plain.gather(1, target[:, None])[:, 0], 1e-4)
    elif name.startswith("argmax"):
        require_near(name, plain.gather(1, results[0].long()[:, None])[:, 0], plain.amax(1), 1e-4)
    else:
        require_near(name, results[0].float() * results[1].repeat_interleave(128, 1), plain, 0.04)


def _run(text: str, target: Any, x: Operands, **options: Any) -> Any:
    return tw.matmul(x.a, x.b, text, **options, **({"target": target} if "target" in text else {}))


def time_case(gpu: Gpu, name: str, m: int, n: int, text: str, plain: str) -> str:
    problem = Problem(Row("", name, 1, m, n, WIDTH, epilogue=plain), {})
    sets = [problem.operands(gpu.random) for _ in range(problem.set_count)]
    target = torch.randint(n, (m,), device="cuda")
    contenders: Any = {each: functools.partial(_run, each, target) for each in (text, plain)}
    _check(name, contenders[text](sets[0]), contenders[plain](sets[0], out_dtype="f32"), target)
    contenders[plain](sets[0])
    times = next(gpu.race(problem, contenders, sets))
    return (
        f"{name:12}{times[text]:10.1f} us, {times[text] / times[plain]:.3f} of the time of {plain}"
    )


def _step(loss: Any, x: Any, weight: Any, target: Any) -> tuple[float, int, Any]:
    """Milliseconds, the bytes held beyond the inputs and the gradients, and those gradients."""
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    torch.cuda.reset_peak_memory_stats()
    start.record()
    gradients = torch.autograd.grad(loss(x, weight, target), (x, weight))
    end.record()
    end.synchronize()
    extra = torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()
    return start.elapsed_time(end), extra, gradients


def time_loss(gpu: Gpu) -> str:
    def theirs(x: Any, weight: Any, target: Any) -> Any:
        return torch.nn.functional.cross_entropy((x @ weight.T).float(), target)

    x = gpu.random((LOSS_TOKENS, WIDTH), "bf16").requires_grad_()
    weight = (gpu.random((VOCABULARY, WIDTH), "bf16") / WIDTH**0.5).requires_grad_()
    arguments = x, weight, torch.randint(VOCABULARY, (LOSS_TOKENS,), device="cuda")
    losses = twt.linear_cross_entropy, torch.compile(theirs)
    for ours, expected in zip(*(_step(loss, *arguments)[2] for loss in losses), strict=True):
        require_near("a gradient of the loss", ours, expected, 0.02)
    turns = [[_step(loss, *arguments)[:2] for loss in losses] for _ in range(LOSS_TURNS)]
    (ms, held), (peer_ms, peer_held) = (
        map(statistics.median, zip(*side, strict=True)) for side in zip(*turns, strict=True)
    )
    return (
        f"{'loss':12}{ms:10.1f} ms, {peer_ms / ms:.3f} of compiled PyTorch's speed, "
        f"with {held / peer_held:.2f} of its {peer_held / 2**20:.0f} MiB"
    )


def time_packing() -> str:
    """From codes and scales on the GPU to u4 weights, with any compile."""
    seconds = 0.0
    for n, k in LAYERS_OF_7B:
        codes = torch.randint(16, (n, k), dtype=torch.uint8, device="cuda").T
        scale = torch.ones((n, k // 128), dtype=torch.bfloat16, device="cuda").T
        torch.cuda.synchronize()
        start = time.perf_counter()
        weights = tw.pack(codes, "u4", scale=scale, zero=8, block=(128, 1))
        torch.cuda.synchronize()
        seconds += time.perf_counter() - start
        if not torch.equal(weights.unpack("bf16"), codes.bfloat16() - 8):
            raise RuntimeError("the packed weights are wrong")
    return f"{'packing':12}{seconds:10.2f} s for the layers of a 7B model"


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    gpu = Gpu()
    for case in CASES:
        print(time_case(gpu, *case), flush=True)
    print(time_loss(gpu), flush=True)
    print(time_packing())


if __name__ == "__main__":
    main()
