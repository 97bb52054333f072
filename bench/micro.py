"""Races the two Hopper examples of examples/micro/ with cuBLAS and with PyTorch's attention."""

import argparse
import ctypes
import tempfile
from ctypes import c_float, c_int
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from bench.check import require_near
from bench.gpu import Gpu
from bench.problem import Contender, Operands, Problem
from bench.shapes import Row
from examples.micro import host

GEMM_SIDES = (4096, 8192)
LENGTHS = (4096, 8192)
TOKENS, HEADS, DEPTH = 16384, 16, 128  # in all samples together
BACK_ENDS = {"flash": SDPBackend.FLASH_ATTENTION, "cuDNN": SDPBackend.CUDNN_ATTENTION}


class Example:
    def __init__(self, name: str, program: str, loaders: int) -> None:
        source = (host.HERE / f"{name}.cu").read_text()
        with tempfile.TemporaryDirectory() as folder:
            self.headers = host.make_headers(source, folder, [program])
            options = "--gpu-architecture=sm_90a", "--use_fast_math", f"-I{folder}"
            binary, _ = host.compile_source(ctypes.CDLL("libnvrtc.so.13"), source, *options)
        self.call = host.driver()
        threads = next(iter(self.headers.values()))["threads"] + loaders
        self.kernel = host.Kernel(self.call, binary, name, threads, host.HOPPER_SHARED)
        self.sms = torch.cuda.get_device_properties(0).multi_processor_count

    def map(self, header: str, operand: str, x: Any) -> bytes:
        wanted = self.headers[header]["tensor_maps"][operand]
        strides = [stride * x.itemsize for stride in x.stride()]
        return host.tensor_map(self.call, wanted, x.data_ptr(), x.shape, strides)

    def launch(self, *fields: Any, cluster: int = 1) -> None:
        stream = torch.cuda.current_stream().cuda_stream
        blocks = self.sms // cluster * cluster
        self.kernel.launch(blocks, host.struct(*fields), cluster=cluster, stream=stream)


def time_gemm(gpu: Gpu, example: Example, side: int) -> str:
    def ours(x: Operands) -> Any:
        c = x.a.new_empty(side, side)
        maps = (example.map("hg", *each) for each in (("a", x.a), ("b", x.b.T), ("c", c)))
        example.launch(*maps, *[c_int(side)] * 3, cluster=2)
        return c

    problem = Problem(Row("", "", 1, side, side, side, layout="nt"), {})
    sets = [problem.operands(gpu.random) for _ in range(problem.set_count)]
    require_near("the GEMM", ours(sets[0]), sets[0].a.float() @ sets[0].b.float(), 2**-8)
    peers = gpu.peers(problem)
    times = next(gpu.race(problem, {"ours": ours, **peers}, sets))
    speed = min(times[name] for name in peers) / times["ours"]
    rate = problem.flops / times["ours"] / 1e6
    return f"GEMM, {side} cubed: {rate:.0f} TFLOP/s, {speed:.3f} of cuBLAS"


def time_attention(gpu: Gpu, example: Example, length: int, causal: bool) -> str:
    def ours(x: Operands) -> Any:
        o = torch.empty_like(x.a)
        tensors = ("qk", "a", x.a), ("qk", "b", x.b), ("pv", "b", x.named["v"]), ("pv", "c", o)
        maps = (example.map(header, operand, y.flatten(0, 1)) for header, operand, y in tensors)
        example.launch(*maps, *map(c_int, (heads, length, causal)), c_float(DEPTH**-0.5))
        return o

    def through(back_end: Any) -> Contender:
        def attend(x: Operands) -> Any:
            with sdpa_kernel(back_end):
                return torch.nn.functional.scaled_dot_product_attention(
                    x.a, x.b, x.named["v"], is_causal=causal
                )

        return attend

    heads = TOKENS // length * HEADS
    q, k, v = (gpu.random((TOKENS // length, HEADS, length, DEPTH), "bf16") for _ in range(3))
    operands = Operands(q, k, {"v": v})
    peers = {name: through(back_end) for name, back_end in BACK_ENDS.items()}
    for name, peer in peers.items():
        require_near(f"attention beside {name}", ours(operands), peer(operands), 2**-7)
    # This product has as much arithmetic.
    problem = Problem(Row("", "", heads, length, length, DEPTH if causal else 2 * DEPTH), {})
    times = next(gpu.race(problem, {"ours": ours, **peers}, [operands]))
    speeds = ", ".join(f"{times[name] / times['ours']:.3f} of {name}" for name in peers)
    rate = problem.flops / times["ours"] / 1e6
    return f"attention, {length}{', causal' * causal}: {rate:.0f} TFLOP/s, {speeds}"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.micro", description=__doc__)
    parser.add_argument("--command", default="build/tilewright", help="which makes the headers")
    arguments = parser.parse_args()
    gpu = Gpu()
    gemm = Example("hopper_gemm", arguments.command, 32)
    for side in GEMM_SIDES:
        print(time_gemm(gpu, gemm, side), flush=True)
    attention = Example("attention", arguments.command, 128)
    for length in LENGTHS:
        for causal in (False, True):
            print(time_attention(gpu, attention, length, causal), flush=True)


if __name__ == "__main__":
    main()
