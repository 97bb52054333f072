"""A warm launch keeps the last one's parameters, so it must notice all that has changed."""

import subprocess

import pytest

import tilewright as tw
from support import data, reference
from support.command import BUILD, environment

pytestmark = pytest.mark.device

EPILOGUE = "y = gain * acc + c[m,n] + bias[n]; total[m] = sum(y); y"


@pytest.mark.parametrize(
    ("k", "multiple", "schedule"),
    [
        (136, 16, "kernel=hopper,tile=64x64,split=none"),
        (136, 16, "kernel=hopper,tile=64x64,split=2"),
        (135, 1, "kernel=hopper,tile=64x64,split=none"),
        (0, 16, "kernel=hopper,tile=64x64,split=none"),
        (136, 16, "kernel=portable,split=2"),
    ],
    ids=["plain", "split", "repacked", "no depth", "portable"],
)
def test_each_operand_moves_in_turn(backend, rng, k, multiple, schedule):
    m, n = 72, 88

    def fresh():
        a, b = data.factors(rng, m, n, k, multiple=multiple)
        c, bias = data.laid_out(data.normal(rng, (m, n))), data.laid_out(data.normal(rng, (n,)))
        outputs = {"out": data.output((m, n)), "total": data.poisoned((m,), "f32")}
        return {"a": a, "b": b, "c": c, "bias": bias, "gain": rng.normal(), **outputs}

    host = fresh()
    placed = {name: backend.upload(value, guarded=True) for name, value in host.items()}
    for moved in (None, *host):
        if moved:
            host[moved] = fresh()[moved]
            placed[moved] = backend.upload(host[moved], guarded=True)
        rest = {name: value for name, value in placed.items() if name not in ("a", "b")}
        results = tw.matmul(placed["a"], placed["b"], EPILOGUE, schedule=schedule, **rest)
        operands = {name: host[name] for name in ("c", "bias", "gain")}
        results = tuple(x.fetch() for x in results)
        reference.assert_matches(results, host["a"], host["b"], EPILOGUE, on_gpu=True, **operands)


def test_a_failed_launch_leaves_nothing_half_moved(backend, rng, monkeypatch):
    if backend.name != "emulator":
        pytest.skip("only the emulator fails on request")
    schedule = "kernel=hopper,tile=64x64,split=none"
    backend.check(*data.factors(rng, 72, 88, 136), schedule=schedule)
    a, b = data.factors(rng, 72, 88, 136)
    moved = backend.upload((a, b))
    with monkeypatch.context() as patch:
        patch.setenv("TILEWRIGHT_EMULATOR_FAIL", "cuTensorMapReplaceAddress")
        with pytest.raises(tw.CudaError):
            tw.matmul(*moved, schedule=schedule)
    reference.assert_matches(tw.matmul(*moved, schedule=schedule).fetch(), a, b, on_gpu=True)


def test_a_batch_that_takes_several_launches(backend, rng):
    for _ in range(2):
        a = data.normal(rng, (2, 1, 2, 1, 8, 16))
        backend.check(a, data.normal(rng, (1, 2, 1, 2, 16, 8)))


def test_more_shapes_than_are_kept(backend, rng):
    a, b = data.factors(rng, 260, 8, 16, values=data.integers)
    expected = a.astype("f4") @ b.astype("f4")
    a, b, out = backend.upload((a, b, data.output((260, 8), "f32")))
    kernels = tw.compile(a, b, out=out, dynamic={"m": (1, 260)}, max_kernels=1)
    for m in (*range(1, 261), 1, 2, 260):
        out = backend.upload(data.output((m, 8), "f32"), guarded=True)
        assert (kernels(a.view(shape=(m, 16)), b, out=out).fetch() == expected[:m]).all()


@pytest.mark.unforced
def test_the_benchmark_of_c_calls_runs():
    command = [BUILD / "bench_launch", "2", "1", "4"]
    lines = subprocess.check_output(command, env=environment(), text=True).splitlines()
    assert [line[:44].strip() for line in lines if line.startswith("warm")] == [
        "warm tw_launch",
        "warm tw_launch, every operand moved",
        "warm tw_matmul",
    ]
