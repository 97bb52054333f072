"""tw.compile: a set of kernels for ranges of sizes, which never compiles again."""

import pytest

import tilewright as tw
from support import data, generate
from support.backend import output_of

MAX_SPLIT_WORKSPACE = 64 << 20


def test_dynamic_m(backend, rng):
    largest = backend.pick(600, 8192)
    a, b = data.factors(rng, largest, 136, 520)
    named = {"bias": data.normal(rng, (136,))}
    epilogue = "relu(acc + bias[n])"
    options = {"dynamic": {"m": (1, largest)}, "max_kernels": backend.pick(3, None)}
    kernels = backend.call(tw.compile, a[:64], b, epilogue, **named, **options)
    before = tw.stats()["compiles"]
    for m in [1, 2, largest, *(generate.size(rng, largest) for _ in range(8))]:
        backend.check(a[:m], b, epilogue, kernels, **named)
    assert tw.stats()["compiles"] == before
    assert all(x.shape[0] <= kernels.workspace_size() for x in backend.arrays.workspaces)


def test_one_binary_serves_every_shape(backend, rng):
    ranges = {"m": (1, 4096), "n": (1, 4096), "k": (0, 4096), "batch": (1, 8)}
    a, b = data.factors(rng, 128, 128, 16, "f16", batch=(2,))
    before = tw.stats()["compiles"]
    options = {"dynamic": ranges, "max_kernels": 1, "align": 16, "out_dtype": "f32"}
    kernels = backend.call(tw.compile, a, b, **options)
    compiled = tw.stats()["compiles"]
    assert compiled - before <= 1
    for batch, m, n, k in [(1, 128, 128, 16), (1, 520, 264, 256), (8, 3, 8, 2056), (2, 40, 48, 0)]:
        result = backend.run(
            *(x := data.factors(rng, m, n, k, "f16", batch=(batch,))), None, kernels
        )
        assert result.dtype == data.DTYPES["f32"]
        backend.check(*x, None, kernels, out=data.output((batch, m, n), "f32"))
    assert tw.stats()["compiles"] == compiled
    assert kernels.workspace_size() <= MAX_SPLIT_WORKSPACE


def test_a_set_takes_any_alignment_unless_promised(backend, rng):
    a, b = data.factors(rng, 72, 80, 88)
    free = backend.call(tw.compile, a, b)
    promised = backend.call(tw.compile, a, b, align=16)
    before = tw.stats()["compiles"]
    shifted = data.laid_out(a, offset=1)
    backend.check(shifted, b, None, free, out=data.output((72, 80), multiple=3, offset=1))
    backend.check(a, b, None, promised)
    with pytest.raises(tw.ArgumentValueError, match="align"):
        backend.run(shifted, b, None, promised)
    assert tw.stats()["compiles"] == before


@pytest.mark.device
def test_a_set_can_do_without_a_draft(backend, rng):
    """A draft needs a workspace, and a batch of at most three dimensions."""
    a, b = data.integers(rng, (16, 72, 16)), data.integers(rng, (16, 16, 64))
    out = data.batch_innermost(data.poisoned((16 * 8, 72, 64), "bf16"))[::8]
    assert backend.plan(a, b, out=out)["drafts"]
    kernels = backend.call(tw.compile, a, b, out=out, align=16)
    backend.check(a, b, None, kernels, out=out)
    a, b = a[:4].reshape(2, 1, 2, 1, 72, 16), b[:4].reshape(1, 2, 1, 2, 16, 64)
    backend.check(a, b, None, kernels)


def test_a_call_outside_the_promise_is_refused_before_a_write(backend, rng):
    options = {"dynamic": {"m": (8, 100)}, "max_kernels": 1, "align": 16}
    kernels = backend.call(tw.compile, *data.factors(rng, 72, 80, 88), **options)
    for m, n, dtype, error in [
        (101, 80, "bf16", ValueError),
        (7, 80, "bf16", ValueError),
        (72, 96, "bf16", ValueError),
        (72, 80, "f16", TypeError),
    ]:
        out = backend.upload(data.output((m, n)))
        with pytest.raises(error):
            kernels(*backend.upload(data.factors(rng, m, n, 88, dtype)), out=out)
        assert (out.image() == data.POISON).all()


def test_stored_outputs_and_a_second_b(backend, rng):
    a, b = data.factors(rng, 72, 80, 88)
    pair = (b, data.factors(rng, 72, 80, 88)[1])
    epilogue = "gate[m,n] = acc * scale; silu(gate) * acc2"
    kernels = backend.call(tw.compile, a, pair, epilogue, scale=1.0, max_kernels=1, align=16)
    backend.check(a, pair, epilogue, kernels, scale=0.25)


@pytest.mark.device
def test_a_split_reports_its_workspace(backend, rng):
    a, b = data.factors(rng, 128, 128, 2048)
    kernels = backend.call(tw.compile, a, b, schedule="tile=128x128,split=4", align=16)
    size = kernels.workspace_size(*backend.upload((a, b)))
    assert 0 < size <= kernels.workspace_size() <= MAX_SPLIT_WORKSPACE
    backend.check(a, b, None, kernels)
    assert [x.shape for x in backend.arrays.workspaces] == [(size,)]


@pytest.mark.parametrize("limit", [0, 100_000])
def test_the_workspace_limit_holds(backend, rng, limit):
    backend.check(*data.factors(rng, 64, 64, 9000), workspace_limit=limit)
    backend.check(*data.factors(rng, 131, 67, 523, multiple=1), workspace_limit=limit)
    assert all(x.shape[0] <= limit for x in backend.arrays.workspaces)


@pytest.mark.device
def test_a_forced_split_that_cannot_fit_is_refused(backend, rng):
    with pytest.raises(tw.ArgumentValueError, match="workspace"):
        backend.run(*data.factors(rng, 128, 128, 2048), schedule="split=4", workspace_limit=0)


@pytest.mark.device
def test_a_broadcast_operand_is_not_expanded(backend, rng):
    a = data.normal(rng, (3, 200, 67))[:, ::-1].repeat(8, 0)
    b = data.normal(rng, (67, 999))
    backend.check(a[:, :9], b)
    assert all(x.shape[0] < 8 * b.nbytes for x in backend.arrays.workspaces)


@pytest.mark.parametrize("max_sms", [1, 3])
def test_max_sms(backend, rng, max_sms):
    backend.check(*data.factors(rng, 300, 264, 520), max_sms=max_sms)


@pytest.mark.device
def test_a_kernel_compiles_ahead_for_arrays_that_do_not_exist_yet(backend, tmp_path):
    code = """
        from tilewright._arrays import Description, Example
        a = Example(Description(512, "bf16", (72, 64), (128, 2), 1))
        b = Example(Description(512, "bf16", (64, 80), (160, 2), 1))
        tw.explain(a, b, format="cubin")
        print(tw.stats()["compiles"])
        backend.check(data.normal(rng, (72, 64)), data.normal(rng, (64, 80)))
        print(tw.stats()["compiles"])
    """
    assert output_of(backend.start_python(code, TILEWRIGHT_CACHE_DIR=tmp_path)) == "1\n1\n"
