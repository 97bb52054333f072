"""Forced schedules: each gives the right answer, none hangs, and an illegal one is refused."""

import numpy as np
import pytest

import tilewright as tw
from support import data, forcing, generate

pytestmark = pytest.mark.device

SPLITS = ["none", "stream-k", "2", "5"]

# (schedule, layout, result dtype)
KERNELS = [
    ("tile=128x256,cluster=1,store=stmatrix", "nt", "bf16"),
    ("tile=128x256,cluster=2x1,store=stmatrix", "nn", "bf16"),
    ("tile=128x256,cluster=1x2,store=smem", "tn", "f32"),
    ("tile=128x128,cluster=2,store=direct", "tt", "f32"),
    ("tile=128x128,cluster=1,store=smem", "nt", "bf16"),
    ("tile=128x128,stages=2,store=direct", "nt", "bf16"),
    ("tile=128x144,cluster=1x2", "nt", "bf16"),
    ("tile=128x96,cluster=2x1", "nt", "f32"),
    ("tile=128x72", "nn", "f32"),
    ("tile=192x192,cluster=1", "nt", "bf16"),
    ("tile=192x128,cluster=2x1", "tn", "f32"),
    ("tile=256x128,cluster=1", "nt", "bf16"),
    ("tile=256x64,cluster=1x2", "tt", "f32"),
    ("tile=64x256,cluster=1,teams=1", "nt", "f32"),
    ("tile=64x48,teams=1", "nt", "bf16"),
    ("tile=64x8,swap=0", "nt", "f32"),
    ("tile=64x128,teams=2", "nt", "bf16"),
    ("tile=128x128,teams=2,cluster=2x1", "nn", "f32"),
    ("tile=64x16,swap=1", "nt", "bf16"),
    ("tile=128x64,swap=1", "tn", "f32"),
    ("kernel=portable", "nt", "bf16"),
    ("kernel=portable", "tn", "f32"),
]
SHAPES = [(128, 256, 512), (300, 520, 328), (1, 9, 1000), (263, 129, 321), (520, 72, 1096)]


@pytest.mark.parametrize(("schedule", "layout", "out_dtype"), KERNELS)
def test_small_integers_give_the_exact_answer(backend, rng, schedule, layout, out_dtype):
    """Since both must match integer arithmetic, the emulator and the GPU agree bit for bit."""
    for index, (m, n, k) in enumerate(SHAPES):
        a, b = data.factors(rng, m, n, k, layout=layout, values=data.integers)
        exact = (a.astype(np.float64) @ b.astype(np.float64)).astype(np.int32)
        expected = exact.astype(np.float32).astype(data.DTYPES[out_dtype])
        for split in backend.pick([SPLITS[index % len(SPLITS)]], SPLITS):
            forced = f"{schedule},split={split}"
            result = backend.run(a, b, out=data.output((m, n), out_dtype), schedule=forced)
            assert data.same_bits(result, expected), (forced, m, n, k)


@pytest.mark.parametrize("cluster", ["1", "2x1", "1x2"])
@pytest.mark.parametrize("tile", ["64x64", "128x256", "192x96"])
def test_no_split_hangs_with_one_cluster_resident(backend, rng, monkeypatch, tile, cluster):
    monkeypatch.setenv("TILEWRIGHT_EMULATOR_RESIDENT", "1")
    a, b = data.factors(rng, 128, 256, 512)
    c = data.normal(rng, (128, 256))
    for split in ["none", "stream-k", "2", "8"]:
        backend.check(
            a, b, "acc + c[m,n]", c=c, schedule=f"tile={tile},cluster={cluster},split={split}"
        )


@pytest.mark.parametrize("cluster", ["2x1", "1x2", "2x2"])
def test_a_cta_with_nothing_to_do_outlasts_its_peers(backend, rng, cluster):
    """A GPU faults, now and then, if a CTA leaves while a peer's arrival is on its way to it."""
    a, b = data.factors(rng, 197, 197, 64, batch=(backend.pick(3, 384),), values=data.integers)
    expected = (a.astype(np.float32) @ b.astype(np.float32)).astype(a.dtype)
    a, b = backend.upload((a, b))
    tiles = ["tile=256x80", "tile=64x80", "tile=64x64,teams=2,ctas=2", ""]
    for tile in backend.pick(tiles[:1], tiles):
        out = backend.upload(data.poisoned(expected.shape, "bf16"), guarded=True)
        for _ in range(backend.pick(1, 400)):
            tw.matmul(a, b, out=out, schedule=f"cluster={cluster},{tile}")
        assert np.array_equal(out.fetch(), expected), tile


@pytest.mark.parametrize("split", ["stream-k", "3", "5,fixup=kernel"])
def test_splits_on_any_number_of_sms(backend, rng, split):
    schedule = f"tile=64x64,cluster=1,split={split}"
    for _ in range(backend.pick(12, 60)):
        m, n = (generate.size(rng, 300) for _ in range(2))
        batch = (int(rng.integers(2, 4)),)
        a, b = data.factors(rng, m, n, generate.size(rng, 900), batch=batch, values=data.integers)
        out = data.output((*batch, m, n), "f32")
        max_sms = int(rng.integers(1, backend.pick(7, 133)))
        backend.check(a, b, out=out, schedule=schedule, max_sms=max_sms)


@pytest.mark.parametrize("fixup", ["owner", "kernel"])
def test_every_piece_of_a_deep_split_is_added(backend, rng, fixup):
    a, b = data.factors(rng, 72, 56, 1400, values=data.integers)
    for count in (3, 6):
        schedule = f"tile=64x64,cluster=1,split={count},fixup={fixup}"
        backend.check(a, b, out_dtype="f32", schedule=schedule)


def legal_schedule(backend, rng, dtype, layout, out_dtype):
    a, b = data.factors(rng, 256, 256, 512, dtype, layout)
    for _ in range(1000):
        schedule = generate.schedule(rng, out_dtype)
        if not forcing.allows(schedule):
            continue
        try:
            backend.plan(a, b, out_dtype=out_dtype, schedule=schedule)
        except tw.ArgumentValueError:
            continue
        return schedule
    raise AssertionError(f"no random schedule is legal for {dtype} {layout}")


@pytest.mark.parametrize("trial", range(12))
def test_random_schedules(backend, rng, trial):
    for _ in range(backend.pick(1, 8)):
        dtype = generate.choose(rng, ["bf16", "bf16", "f16", "e4m3", "s8"])
        layout = generate.choose(rng, data.LAYOUTS) if dtype in ("bf16", "f16") else "nt"
        out_dtype = generate.choose(rng, ["bf16", "f32"])
        schedule = legal_schedule(backend, rng, dtype, layout, out_dtype)
        for split in ("none", "stream-k", "3"):
            m, n = (max(2, generate.size(rng, 400)) for _ in range(2))
            a, b = data.factors(rng, m, n, 384 + generate.size(rng, 300), dtype, layout)
            out = data.output((m, n), out_dtype)
            max_sms = generate.choose(rng, [None, 2, 4, 6])
            backend.check(a, b, out=out, schedule=f"{schedule},split={split}", max_sms=max_sms)


def test_the_plan_is_a_schedule_that_gives_the_same_bits(backend, rng):
    a, b = data.factors(rng, 200, 176, 2056)
    plan = backend.plan(a, b, out_dtype="f32")
    assert (
        backend.plan(a, b, out_dtype="f32", schedule=plan["schedule"])["schedule"]
        == plan["schedule"]
    )
    forced = backend.check(a, b, out_dtype="f32", schedule=plan["schedule"])
    assert data.same_bits(forced, backend.run(a, b, out_dtype="f32"))


def test_the_planners_runners_up_are_right_too(backend, rng):
    a, b = data.factors(rng, 200, 176, 2056)
    candidates = backend.plan(a, b)["candidates"][: backend.pick(3, 16)]
    assert len(candidates) >= 3
    for candidate in candidates:
        backend.check(a, b, schedule=candidate["schedule"])


@pytest.mark.parametrize(
    ("schedule", "culprit"),
    [
        ("tile=100x128,kernel=hopper", "tile"),
        ("tile=256x256,kernel=hopper", "register"),
        ("tile=128", "tile"),
        ("cluster=7", "cluster"),
        ("split=sideways", "split"),
        ("store=stmatrix", "stmatrix"),
        ("colour=red", "colour"),
        ("kernel=hopper,tile=128x128,ctas=3", "ctas=1 or ctas=2"),
    ],
)
def test_illegal_schedules_are_refused_with_the_reason(backend, rng, schedule, culprit):
    with pytest.raises(tw.ArgumentValueError, match=culprit):
        backend.run(*data.factors(rng, 256, 256, 256), out_dtype="f32", schedule=schedule)


@pytest.mark.unforced
def test_swapping_is_blamed_only_if_it_was_asked_for(backend, rng):
    a, b = data.factors(rng, 256, 256, 256)
    for schedule, culprit in (("ctas=3", "ctas=1 or ctas=2"), ("swap=1", "swap=1 cannot be had")):
        with pytest.raises(tw.ArgumentValueError, match=culprit):
            backend.run(a, (b, b), "acc * acc2", schedule=f"kernel=hopper,{schedule}")
