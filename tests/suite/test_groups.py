"""Grouped products, gathered rows and scattered rows."""

import numpy as np
import pytest

import tilewright as tw
from support import data, grouped, reference
from support.streams import Stream, on_streams

REDUCTIONS = "each[m] = sum(acc); columns[n] = max(acc); total[] = sum(abs(acc)); acc"
HOPPER = "kernel=hopper,tile=128x32,swap=0"
SWAPPED = "kernel=hopper,tile=64x16,swap=1"
PORTABLE = "kernel=portable,tile=32x32,swap=0"


def pytest_generate_tests(metafunc):
    if "schedule" in metafunc.fixturenames:
        schedules = {"hopper": HOPPER, "swapped": SWAPPED, "portable": PORTABLE}
        names = ["hopper"] if metafunc.config.getoption("--backend") == "cpu" else list(schedules)
        metafunc.parametrize("schedule", [schedules[name] for name in names], ids=names)


def ends(*values):
    return np.array(values, np.int32)


def ones(*shape, dtype="bf16"):
    return data.laid_out(np.ones(shape).astype(data.DTYPES[dtype]), multiple=16)


def experts(rng, m, n, k, groups, dtype="bf16", layout="nt"):
    a, _ = data.factors(rng, m, n, k, dtype, layout)
    return a, data.factors(rng, 1, n, k, dtype, layout, (groups,))[1]


def distinct(rng, count, bound):
    """Targets of which a few drop their rows."""
    return rng.permutation(bound + 3)[:count] - 3


# ---- Values ----


@pytest.mark.parametrize(
    ("dtype", "layout"),
    [
        *(("bf16", layout) for layout in data.LAYOUTS),
        *zip(data.INPUT_DTYPES, data.LAYOUTS * 2, strict=False),
    ],
)
@pytest.mark.parametrize("ragged", ["m", "k"])
def test_every_dtype_and_layout(backend, rng, dtype, layout, ragged):
    m, n, k = backend.pick((90, 40, 150), (900, 400, 1500))
    a, b = experts(rng, m, n, k, 6, dtype, layout)
    offsets = grouped.uneven_ends(rng, 6, m if ragged == "m" else k)
    backend.check(a, b if ragged == "m" else b[0], offsets=offsets)


def test_rows_past_the_last_end_are_never_garbage(backend, schedule):
    a = ones(40, 32)
    a[24:] = np.nan
    b = ones(3, 32, 16) * np.arange(1, 4).astype(a.dtype)[:, None, None]
    dy = ones(40, 16)
    dy[24:] = np.nan
    run = {"offsets": ends(8, 8, 24), "schedule": schedule}
    assert backend.run(a, b, **run).tolist() == [[x] * 16 for x in [32] * 8 + [96] * 16 + [0] * 16]
    assert backend.run(dy, b.mT, **run)[:, 0].tolist() == [16] * 8 + [48] * 16 + [0] * 16
    assert backend.run(a.T, dy, **run).reshape(3, -1).tolist() == [[x] * 512 for x in (8, 0, 16)]
    kept = backend.run(a, b, out=ones(40, 16) * a.dtype.type(7), **run)
    assert kept[:, 5].tolist() == [32] * 8 + [96] * 16 + [7] * 16


@pytest.mark.parametrize("offsets", [(0, 16, 16, 16), (0, 0, 0, 0)], ids=str)
def test_empty_groups(backend, rng, schedule, offsets):
    a, b = experts(rng, 16, 32, 16, 4)
    for factor in (b, b[0]):
        backend.check(a, factor, REDUCTIONS, offsets=ends(*offsets), schedule=schedule)


@pytest.mark.parametrize("layout", ["tn", "nt"])
def test_nothing_outside_a_group_reaches_it(backend, schedule, layout):
    offsets = ends(3, 4, 17, 147)
    for group, (start, end) in enumerate(grouped.spans(offsets)):
        a, b = (np.full(shape, np.nan, data.DTYPES["bf16"]) for shape in ((24, 160), (160, 16)))
        a[:, start:end] = b[start:end] = 1
        a, b = (data.laid_out(x, letter, 16) for x, letter in zip((a, b), layout, strict=True))
        assert (backend.run(a, b, offsets=offsets, schedule=schedule)[group] == end - start).all()


@pytest.mark.device
@pytest.mark.parametrize("cluster", ["2x1", "1x2"])
def test_no_cluster_spans_two_groups(backend, rng, cluster):
    run = {"schedule": f"kernel=hopper,tile=64x64,swap=0,cluster={cluster}"}
    a, b = data.factors(rng, 130, 130, 640, layout="tn")
    backend.check(a, b, offsets=ends(384, 640), **run)
    backend.check(*experts(rng, 300, 130, 72, 3), offsets=ends(65, 70, 290), **run)


@pytest.mark.device
def test_an_empty_groups_weights_are_never_read(backend, rng, schedule):
    a, b = experts(rng, 40, 64, 64, 2)
    # Only the first two groups' weights exist.
    weights = backend.upload(b).view(shape=(50, 64, 64))
    offsets = ends(30, *[40] * 49)
    result = backend.run(a, weights, offsets=offsets, schedule=schedule)
    reference.assert_matches(result, a, b, None, grouped.expected, offsets=offsets[:2])


@pytest.mark.parametrize("ragged", ["m", "k"])
def test_4096_groups(backend, rng, ragged):
    size = backend.pick(60, 20_000)
    a, b = experts(rng, size, 8, 8, 4096) if ragged == "m" else data.factors(rng, 1, 1, size)
    schedule = "kernel=portable,tile=16x8" if backend.name == "emulator" and ragged == "k" else None
    offsets = grouped.uneven_ends(rng, 4096, size, np.int64)
    got = backend.run(a, b, offsets=offsets, out_dtype="f32", schedule=schedule)
    a, b = a.astype(np.float64), b.astype(np.float64)
    spans = grouped.spans(offsets)
    if ragged == "m":
        right = np.concatenate([a[i:j] @ b[group] for group, (i, j) in enumerate(spans)])
    else:
        right = np.stack([a[:, i:j] @ b[i:j] for i, j in spans])
    np.testing.assert_allclose(got[: len(right)], right, atol=1e-4)


def test_a_group_is_a_batch_entry_for_what_has_no_rows(backend, rng, schedule):
    m, n, groups = 150, 48, 5
    a, b = experts(rng, m, n, 40, groups)
    text = f"y[m,n] = (acc + bias[n]) * p[m] + c[m,n] + shared[n]; {REDUCTIONS.replace('acc', 'y')}"
    shapes = {"bias": (groups, n), "p": (m,), "c": (m, n), "shared": (n,)}
    keywords = {name: data.laid_out(data.normal(rng, shape)) for name, shape in shapes.items()}
    keywords |= {"offsets": ends(5, 37, 37, 38, 141), "schedule": schedule}
    results = backend.check(a, b, text, **keywords)
    assert [x.shape for x in results] == [(m, n), (m, n), (m,), (groups, n), (groups,)]
    # A supplied output keeps its later rows, and one without the groups is reduced over them.
    supplied = {
        "each": np.full(m, 7, "f4"),
        "columns": np.ones(n, "f4"),
        "total": np.ones((), "f4"),
    }
    backend.check(a, b, text, **keywords, **supplied)


def test_groups_accumulate_in_place(backend, rng, schedule):
    a, b = experts(rng, 100, 64, 32, 4)
    c = data.laid_out(data.normal(rng, (100, 64)))
    backend.check(a, b, "acc + c[m,n]", c=c, out=c, offsets=ends(9, 10, 50, 95), schedule=schedule)


@pytest.mark.parametrize("letter", "nt")
@pytest.mark.parametrize("multiple", [1, 16])
def test_any_layout_of_result(backend, rng, schedule, letter, multiple):
    a, b = experts(rng, 80, 48 + multiple % 2, 32, 3)
    out = data.output((80, b.shape[-1]), letter=letter, multiple=multiple)
    run = {"offsets": ends(3, 34, 77), "out": out, "schedule": schedule}
    backend.check(a, b, **run)
    backend.check(a, b, out_rows=distinct(rng, 80, 80), **run)


@pytest.mark.parametrize("sizes", [(0, 16, 16), (20, 0, 16), (20, 16, 0)], ids=str)
def test_a_size_of_zero(backend, rng, sizes):
    a, b = experts(rng, *sizes, 3)
    m, _, k = sizes
    backend.check(a, b, REDUCTIONS, offsets=ends(m // 4, m // 4, m // 2))
    backend.check(a, b[0], REDUCTIONS, offsets=ends(k // 4, k // 4, k // 2))


@pytest.mark.device
@pytest.mark.parametrize("split", ["stream-k", 3])
@pytest.mark.parametrize("ragged", ["m", "k"])
def test_a_split_is_right_for_any_routing_and_repeats_its_bits(
    backend, rng, schedule, ragged, split
):
    a, b = experts(rng, 140, 48, 700, 4, layout="nt" if ragged == "m" else "tn")
    b, size = (b, 140) if ragged == "m" else (b[0], 700)
    run = {"schedule": f"{schedule},split={split}", "out_dtype": "f32", "max_sms": 5}
    for offsets in (ends(0, 0, size, size), ends(0, 1, 1, 1), grouped.uneven_ends(rng, 4, size)):
        first = backend.check(a, b, offsets=offsets, **run)
    assert data.same_bits(first, backend.run(a, b, offsets=offsets, **run))


@pytest.mark.device
def test_a_graph_follows_offsets_that_the_kernel_before_writes(backend, rng, schedule):
    a, b = experts(rng, 192, 32, 512, 3)
    sizes, adder = backend.upload((np.full((1, 3), 64, "f4"), np.triu(np.ones((3, 3), "f4"))))
    offsets, out = backend.upload((np.zeros((1, 3), "i4"), data.output((192, 32))))
    factors = on_streams(backend.upload(a)), backend.upload(b)
    stream = Stream(backend, 1 << 22)

    def queue():
        stream.matmul(on_streams(sizes), adder, out=offsets)
        run = {"schedule": f"{schedule},split=stream-k", "max_sms": 5}
        stream.matmul(*factors, offsets=offsets.view(shape=(3,), strides=(1,)), out=out, **run)

    replay = stream.capture(queue)
    for routing in ([64, 64, 64], [0, 1, 191], [190, 0, 2]):
        backend.arrays.memory.write(sizes.address + sizes.start, np.array(routing, "f4").view("u1"))
        replay()
        stream.wait()
        reference.assert_matches(
            out.fetch(), a, b, None, grouped.expected, offsets=np.cumsum(routing)
        )
    stream.close()


def test_batch_invariant_rows_ignore_the_routing(backend, rng):
    a, b = experts(rng, 70, 40, 300, 3)
    run = {"batch_invariant": True, "out_dtype": "f32"}
    together = backend.run(a, b, offsets=ends(2, 41, 70), **run)
    assert data.same_bits(together[2:41], backend.run(a[2:41], b[1], **run))


@pytest.mark.host
def test_threads_change_no_bit(backend, rng):
    a, b = experts(rng, 900, 300, 200, 4, "f32")
    run = {"offsets": ends(1, 500, 500, 880), "rows": rng.integers(0, 900, 900)}
    one, many = (backend.check(a, b, REDUCTIONS, threads=threads, **run) for threads in (1, 5))
    assert all(map(data.same_bits, one, many))


# ---- rows and out_rows ----


def test_an_expert_layer(backend, rng):
    tokens, width, hidden, groups, chosen = backend.pick((20, 64, 48, 4, 2), (900, 512, 384, 32, 4))
    x, gate = experts(rng, tokens, hidden, width, groups)
    _, up = experts(rng, 1, hidden, width, groups)
    _, down = experts(rng, 1, width, hidden, groups)
    expert = rng.integers(0, groups, tokens * chosen)
    slot = np.argsort(expert, kind="stable")
    offsets = np.bincount(expert, minlength=groups).cumsum()
    h = backend.check(x, (gate, up), "silu(acc) * acc2", offsets=offsets, rows=slot // chosen)
    y = data.output((len(slot), width))
    p = data.normal(rng, len(slot), "f32")
    backend.check(h, down, "acc * p[m]", p=p, offsets=offsets, out=y, out_rows=slot)


@pytest.mark.parametrize(("layout", "multiple"), [("nt", 16), ("tn", 16), ("nn", 1)])
def test_indices_without_groups(backend, rng, schedule, layout, multiple):
    a, b = data.factors(rng, 30, 40, 131, layout=layout, multiple=multiple)
    rows = data.strided(rng.integers(0, 30, 150).astype(np.int32), [-2])
    out = data.output((170, 40), "f32")
    run = {"rows": rows, "out_rows": distinct(rng, 150, 170), "out": out, "schedule": schedule}
    backend.check(a, b, "pre[m,n] = acc * p[m]; pre + 1", p=data.normal(rng, 150), **run)


@pytest.mark.parametrize("shared", [True, False])
def test_a_write_to_a_cache_of_heads(backend, rng, shared):
    a, b = data.factors(rng, 3, 32, 64, batch=(4,))
    positions = np.stack([rng.permutation(10)[:3] for _ in range(4)])
    indices = positions[0] if shared else positions
    backend.check(a, b, out=data.output((4, 10, 32)), out_rows=indices, rows=indices % 3)


def test_indices_past_the_last_group_are_not_used(backend, rng, schedule):
    a, b = experts(rng, 20, 32, 32, 2)
    indices = np.array([*range(12), *[2**40, -(2**40)] * 4])
    run = {"rows": indices, "out_rows": indices, "out": data.output((12, 32)), "schedule": schedule}
    backend.check(a, b, offsets=ends(5, 12), **run)


def test_a_gather_along_m_with_a_ragged_k(backend, rng, schedule):
    a, b = data.factors(rng, 20, 32, 200)
    backend.check(a, b, offsets=ends(5, 133, 199), rows=rng.integers(0, 20, 70), schedule=schedule)


# ---- Compiled sets ----


def test_a_set_takes_any_routing_and_number_of_groups(backend, rng):
    a, b = experts(rng, 64, 32, 64, 4)
    example = {"offsets": ends(1, 2, 3, 4), "rows": np.arange(64)}
    ranges = {"dynamic": {"m": (1, 200), "batch": (1, 300)}, "max_kernels": 2}
    kernels = backend.call(tw.compile, a, b, **example, **ranges)
    compiles = tw.stats()["compiles"]
    for m, groups in [(200, 3), (1, 1), (50, 300)]:
        a, b = experts(rng, 9, 32, 64, groups)
        routing = {"offsets": grouped.uneven_ends(rng, groups, m), "rows": rng.integers(0, 9, m)}
        backend.check(a, b, kernels=kernels, **routing)
    assert tw.stats()["compiles"] == compiles
    with pytest.raises(tw.ArgumentTypeError, match="'rows' is missing, but the kernels were"):
        backend.run(a, b, kernels=kernels, offsets=routing["offsets"])
    with pytest.raises(tw.ArgumentValueError, match="'b' must have 3 dimensions"):
        backend.run(a, b[0], kernels=kernels, **routing)


def test_explain_says_what_it_assumes_of_the_groups(backend, rng):
    a, b = experts(rng, 512, 256, 256, 8)
    run = {"offsets": np.zeros(8, np.int32), "arch": "sm_90a"}
    report = backend.call(tw.explain, a, b, **run)
    assert "groups 8" in report and "8 that have about 64 rows each" in report
    picture = backend.call(tw.explain, a, b, format="svg", **run)
    assert "8 groups of average size" in picture and "fill-opacity" in picture


# ---- Wrong calls ----

WRONG_VALUES = [
    ({"offsets": [9, 4, 20]}, r"offsets\[1\] is 4, but its group starts at 9"),
    ({"offsets": [-1, 4, 20]}, r"offsets\[0\] is -1, but its group starts at 0"),
    ({"offsets": [4, 9, 21]}, r"offsets\[2\] is 21, past the end of M, which is 20"),
    ({"offsets": [2**40, 2**31, -(2**40)]}, r"offsets\[0\] is 1099511627776, past the end"),
    ({"rows": [*range(19), 20]}, r"rows\[19\] is 20, but 'a' has 20 rows"),
    ({"rows": [-1, 2**32, *range(18)]}, r"rows\[0\] is -1, but 'a' has 20 rows"),
    ({"out_rows": [*range(18), 20, 2**32]}, r"out_rows\[18\] is 20, but 'out' has 20 rows"),
]


def with_values(wrong):
    right = {"offsets": [4, 9, 20], "rows": range(20), "out_rows": range(20)}
    return {name: np.array(x, np.int64) for name, x in (right | wrong).items()}


@pytest.mark.host
@pytest.mark.parametrize(
    ("wrong", "message"), [*WRONG_VALUES, ({"out_rows": [3, *range(19)]}, "holds 3 twice")]
)
def test_the_cpu_names_a_wrong_value_and_writes_nothing(rng, wrong, message):
    out = np.ones((20, 32), np.float32)
    with pytest.raises(tw.ArgumentValueError, match=message):
        tw.matmul(*experts(rng, 20, 32, 32, 3), out=out, **with_values(wrong))
    assert (out == 1).all()


@pytest.mark.device
def test_wrong_values_keep_a_gpu_inside_the_tensors(backend, rng, schedule):
    """The emulator and compute-sanitizer report a stray access, and the guards a stray write."""
    a, b = experts(rng, 20, 32, 20, 3)
    for wrong, _ in WRONG_VALUES:
        for factor, shape in ((b, (20, 32)), (b[0], (3, 20, 32))):
            run = {"out": data.output(shape), "schedule": f"{schedule},split=stream-k"}
            out, *_ = backend.run(a, factor, REDUCTIONS, **with_values(wrong), **run)
            assert not np.isnan(out[0].astype(np.float32)).all()


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"offsets": np.ones(3, "f4")}, TypeError, "'offsets' is f32, but must be s32 or s64"),
        ({"offsets": ends(0, 4, 9, 20)}, ValueError, "'offsets' has 4 entries, but 'b' has shape"),
        ({"offsets": ends()}, ValueError, r"'offsets' has shape \(0,\), but must be \(G,\)"),
        ({"offsets": ends(4, 9, 20)[None]}, ValueError, r"must be \(G,\)"),
        ({"a": ones(3, 20, 32)}, ValueError, r"with 'offsets' they must be \(M, K\)"),
        ({"out": ones(3, 20, 32)}, ValueError, r"'out' has shape .* must have shape \(20, 32\)"),
        ({"rows": np.zeros((3, 5), "i4")}, ValueError, "'rows' has shape .* for each row"),
        ({"out_rows": np.arange(20)}, TypeError, "'out_rows' needs 'out'"),
        ({"out_rows": np.arange(19), "out": ones(9, 32)}, ValueError, r"product: \(20,\)"),
        ({"out_rows": np.arange(20), "out": ones(9, 31)}, ValueError, r"shape \(9, 32\)"),
        ({"a": ones(32), "offsets": None, "rows": ends(0)}, ValueError, "the product has none"),
    ],
)
def test_a_wrong_call_is_named(backend, change, error, message):
    keywords = {"a": ones(20, 32), "offsets": ends(4, 9, 20)} | change
    with pytest.raises(error, match=message):
        backend.run(keywords.pop("a"), ones(3, 32, 32), **keywords)


def test_a_scattered_result_may_not_be_an_operand(backend):
    c = ones(20, 32)
    with pytest.raises(tw.ArgumentValueError, match="with 'out_rows' it needs its own memory"):
        backend.run(ones(20, 32), ones(32, 32), "acc + c[m,n]", c=c, out=c, out_rows=np.arange(20))


@pytest.mark.host
def test_a_gpu_refuses_too_many_groups():
    with pytest.raises(tw.UnsupportedError, match="4096 groups at most"):
        tw.explain(ones(8, 8), ones(8, 8), offsets=np.zeros(4097, np.int32), arch="sm_90a")


def test_an_epilogues_own_name_comes_before_the_keyword(backend, rng):
    a, b = data.factors(rng, 8, 16, 16)
    rows = data.normal(rng, 8)
    result = backend.run(a, b, "acc * rows[m]", rows=rows)
    reference.assert_matches(result, a, b, "acc * p[m]", p=rows)
