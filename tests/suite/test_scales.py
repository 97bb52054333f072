"""Block scales."""

import numpy as np
import pytest

import tilewright as tw
from support import data, grouped
from support.paths import DEEPSEEK, MX, REDUCTIONS
from support.scaled import scales


def ones(*shape):
    return data.ones(*shape, dtype="e4m3")


def f32(values):
    return np.array(values, np.float32)


def with_scales(rng, a, b, blocks, dtype="f32"):
    return {
        "a_scale": scales(rng, a, blocks[0], dtype),
        "b_scale": scales(rng, b, blocks[1], dtype),
    }


# ---- Values ----


def test_a_scales_strides_are_honoured_and_its_padding_is_not_read(backend, each_kernel):
    a_scale = data.strided(np.full((5, 2), 1.5, np.float32), [1, 8])
    y = backend.run(ones(5, 256), ones(16, 256).T, a_scale=a_scale, schedule=each_kernel)
    assert y.tolist() == [[384] * 16] * 5


@pytest.mark.parametrize("split", ["none", 2])
def test_a_partial_block_gets_its_scale(backend, each_kernel, split):
    run = {"schedule": f"{each_kernel},split={split}", "out_dtype": "f32"}
    y = backend.run(ones(3, 192), ones(16, 192).T, b_scale=f32([[1], [4]]), **run)
    assert y.tolist() == [[384] * 16] * 3
    y = backend.run(ones(3, 64), ones(320, 64).T, b_scale=f32([[1, 2, 4]]), **run)
    assert y.tolist() == [[64] * 128 + [128] * 128 + [256] * 64] * 3


@pytest.mark.parametrize(
    ("blocks", "dtype"),
    [
        (DEEPSEEK, "f32"),
        (MX, "e8m0"),
        (((1, 128), (128, 1)), "bf16"),
        (((128, 128), (64, 4)), "f16"),
        (((2, 512), (32, 16)), "f64"),
        (((1024, 1024), (1024, 1024)), "e4m3"),
    ],
    ids=str,
)
def test_any_blocks_and_dtype(backend, rng, each_kernel, blocks, dtype):
    a, b = data.factors(rng, *backend.pick((150, 140, 300), (700, 900, 1300)), "e4m3")
    backend.check(a, b, schedule=each_kernel, **with_scales(rng, a, b, blocks, dtype))


@pytest.mark.parametrize(
    ("dtype", "layout"), [("e5m2", "tn"), ("bf16", "nn"), ("f16", "tt"), ("f32", "nt")]
)
def test_any_factors_that_are_summed_in_f32(backend, rng, dtype, layout):
    a, b = data.factors(rng, 70, 50, 333, dtype, layout, multiple=1)
    backend.check(a, b, **with_scales(rng, a, b, ((4, 64), (128, 8))))


@pytest.mark.parametrize(
    "sizes", [(1, 300, 700), (300, 1, 700), (6, 3000, 200), (500, 400, 1100), (4, 4, 0)], ids=str
)
def test_the_planners_choice(backend, rng, sizes):
    if backend.name == "emulator":
        sizes = tuple(min(size, 260) for size in sizes)
    for layout in ("nt", "nn"):
        a, b = data.factors(rng, *sizes, "e4m3", layout)
        backend.check(a, b, REDUCTIONS, **with_scales(rng, a, b, DEEPSEEK))


@pytest.mark.device
@pytest.mark.parametrize("width", [144, 192])
def test_a_tile_may_lie_across_blocks(backend, rng, width):
    a, b = data.factors(rng, 70, 600, 256, "e4m3")
    schedule = f"kernel=hopper,tile=128x{width},swap=0"
    backend.check(a, b, schedule=schedule, **with_scales(rng, a, b, DEEPSEEK))


@pytest.mark.device
@pytest.mark.parametrize(
    "more", ["teams=2,cluster=2x1", "stages=2", "stages=3,depth=2", "split=3,fixup=kernel"]
)
def test_scales_keep_step_with_any_ring(backend, rng, more):
    a, b = data.factors(rng, 200, 100, 1200, "e4m3")
    run = {"schedule": f"kernel=hopper,tile=64x32,swap=0,{more}", "max_sms": 4}
    backend.check(a, b, **run, **with_scales(rng, a, b, DEEPSEEK))


def test_gate_and_up_have_scales_of_their_own(backend, rng):
    a, gate = data.factors(rng, 40, 200, 256, "e4m3")
    _, up = data.factors(rng, 1, 200, 256, "e4m3")
    pair = tuple(data.laid_out(scales(rng, gate, (128, 128)), letter) for letter in "nt")
    backend.check(a, (gate, up), "silu(acc) * acc2", a_scale=scales(rng, a, (1, 128)), b_scale=pair)


@pytest.mark.parametrize("a_block", [(1, 128), (8, 128)])
@pytest.mark.parametrize("shares_b", [True, False])
def test_batches(backend, rng, a_block, shares_b):
    a, b = data.factors(rng, 12, 40, 256, "e4m3", batch=(2, 3))
    b = b[0, 0] if shares_b else b
    keywords = with_scales(rng, a, b, (a_block, (128, 16)))
    keywords["b_scale"] = keywords["b_scale"] if shares_b else keywords["b_scale"][:1]
    backend.check(a, b, **keywords)


def test_vectors(backend):
    scale = f32([1, 4])
    assert backend.run(ones(192), ones(192, 3), a_scale=scale).tolist() == [384] * 3
    assert backend.run(ones(3, 192), ones(192), b_scale=scale).tolist() == [384] * 3


def test_stated_blocks_are_used(backend, rng):
    a, b = data.factors(rng, 20, 24, 100, "e4m3")
    blocks = {"a_block": (32, 64), "b_block": (256, 16)}
    backend.check(a, b, **with_scales(rng, a, b, tuple(blocks.values())), **blocks)


def test_powers_of_two_far_apart_cancel(backend, each_kernel):
    e8m0 = data.READ_ONLY_DTYPES["e8m0"]
    keywords = {
        "a_scale": f32([[2.0**-127]]).astype(e8m0),
        "b_scale": f32([[2.0**127]]).astype(e8m0),
    }
    assert (backend.run(ones(2, 32), ones(16, 32).T, schedule=each_kernel, **keywords) == 32).all()


@pytest.mark.parametrize("dtype", ["e4m3", "bf16"])
def test_batch_invariant_rows(backend, rng, dtype):
    a, b = data.factors(rng, 70, 140, 300, dtype)
    run = with_scales(rng, a, b, DEEPSEEK) | {"batch_invariant": True, "out_dtype": "f32"}
    together = backend.run(a, b, **run)
    assert data.same_bits(
        together[3:5], backend.run(a[3:5], b, **run | {"a_scale": run["a_scale"][3:5]})
    )


# ---- With groups ----


@pytest.mark.parametrize("a_block", [(1, 128), (16, 64)])
@pytest.mark.parametrize("gathers", [False, True])
def test_groups_of_rows(backend, rng, each_kernel, a_block, gathers):
    a, _ = data.factors(rng, 150, 1, 200, "e4m3")
    _, b = data.factors(rng, 1, 140, 200, "e4m3", batch=(4,))
    routing = {
        "offsets": grouped.uneven_ends(rng, 4, 150),
        "rows": rng.permutation(150) if gathers else None,
    }
    backend.check(
        a, b, schedule=each_kernel, **routing, **with_scales(rng, a, b, (a_block, (128, 128)))
    )


@pytest.mark.parametrize("blocks", [DEEPSEEK, MX], ids=["128", "32"])
def test_a_ragged_ks_blocks_count_from_the_start(backend, rng, each_kernel, blocks):
    a, b = data.factors(rng, 40, 48, 500, "e4m3")
    offsets = np.array([3, 130, 130, 256, 470], np.int32)
    backend.check(a, b, offsets=offsets, schedule=each_kernel, **with_scales(rng, a, b, blocks))


def test_another_groups_nan_scale_does_not_spread(backend, each_kernel):
    a, b = ones(3, 128), ones(16, 128).T
    a[:, :40] = a[:, 64:] = np.nan
    keywords = {"b_scale": f32([[np.nan], [2], [np.nan], [np.nan]]), "schedule": each_kernel}
    y = backend.run(a, b, offsets=np.array([5, 5, 40, 64, 128], np.int32), **keywords)
    assert (y[1] == 0).all() and (y[3] == 48).all()


# ---- Compiled sets ----


def test_a_set_keeps_its_examples_blocks(backend, rng):
    a, b = data.factors(rng, 1, 64, 128, "e4m3")
    example = with_scales(rng, a, b, DEEPSEEK) | {"max_kernels": 2}
    ranges = {"m": (1, 100), "k": (16, 512)}
    with pytest.raises(tw.ArgumentValueError, match=r"'a_scale' has one block along m.*'a_block'"):
        backend.call(tw.compile, a, b, dynamic=ranges, **example)
    blocks = dict(zip(("a_block", "b_block"), DEEPSEEK, strict=True))
    kernels = backend.call(tw.compile, a, b, dynamic=ranges, **example, **blocks)
    for m, k in [(100, 400), (1, 16)]:
        a, b = data.factors(rng, m, 64, k, "e4m3")
        backend.check(a, b, kernels=kernels, **with_scales(rng, a, b, DEEPSEEK))
    a, b = data.factors(rng, 4, 64, 128, "e4m3")
    with pytest.raises(
        tw.ArgumentValueError, match=r"Blocks of \(1, 128\) need the shape \(4, 1\)"
    ):
        backend.run(a, b, kernels=kernels, **with_scales(rng, a, b, MX))
    with pytest.raises(tw.ArgumentValueError, match="'a_block' is not the one"):
        backend.run(a, b, kernels=kernels, a_block=(1, 32), **with_scales(rng, a, b, MX))


# ---- Wrong calls ----


@pytest.mark.parametrize(
    ("keywords", "error", "message"),
    [
        (
            {"b_scale": np.ones((3, 4), "f4")},
            ValueError,
            r"'b_scale' has shape \(3, 4\), which does not fit 'b', of shape \(512, 320\). Blocks "
            r"of \(128, 128\) need the shape \(4, 3\).* 16, 8, 4, 2 or 1 of them, by 320, 160, ",
        ),
        ({"a_scale": np.ones((6, 32), "f4")}, ValueError, r"need the shape \(6, 4\).*32 or more"),
        ({"a_scale": np.ones(6, "f4")}, ValueError, r"'a_scale' has shape \(6,\)"),
        ({"a_scale": np.ones((6, 4), "f4"), "a_block": (1, 64)}, ValueError, r"shape \(6, 8\)"),
        ({"a_scale": np.ones((6, 4), "f4"), "a_block": (3, 128)}, ValueError, "powers of two"),
        ({"b_scale": np.ones((32, 1), "f4"), "b_block": (16, 512)}, ValueError, "32 or more"),
        ({"a_scale": np.ones((6, 4), "u1")}, TypeError, "'a_scale' is u8, but a scale has a float"),
        ({"b_block": (128, 128)}, TypeError, "'b_block' is given, but 'b_scale' is missing"),
        ({"a_block": 128}, TypeError, "'a_block' must be a pair"),
        ({"b_scale": (f32([[1]]),) * 2}, TypeError, "a pair of arrays just if 'b' is"),
    ],
)
def test_a_wrong_scale_is_named(backend, keywords, error, message):
    with pytest.raises(error, match=message):
        backend.run(ones(6, 512), ones(512, 320), **keywords)


def test_what_takes_no_scales(backend):
    with pytest.raises(tw.ArgumentTypeError, match="summed in f32, such as e4m3, but 'a' is s8"):
        backend.run(*[data.ones(4, 4, dtype="s8")] * 2, a_scale=f32([[1]]))
    pair = (f32([[1]]), f32([[1, 1]]))
    with pytest.raises(tw.ArgumentValueError, match="must have the shape of 'b_scale'"):
        backend.run(ones(4, 4), (ones(4, 4),) * 2, "acc * acc2", b_scale=pair)


@pytest.mark.device
def test_a_scale_on_another_device_is_named(backend):
    with pytest.raises(tw.ArgumentValueError, match="'a_scale' is on cpu, but 'a' is on cuda:0"):
        tw.matmul(*backend.upload((ones(4, 4), ones(4, 4))), a_scale=f32([[1]]))
