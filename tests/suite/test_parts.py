"""A B whose columns lie in several matrices, and an update of low rank."""

import ctypes
import subprocess

import numpy as np
import pytest

import tilewright as tw
from support import command, data, exports, grouped, kernels, packed, parts, paths, reference

M, K = 37, 104
WIDTHS = (128, 64, 192)


def parts_of(rng, widths=WIDTHS, k=K, dtype="bf16"):
    first, *more = (data.laid_out(data.normal(rng, (k, n), dtype), "t") for n in widths)
    return first, tuple(more)


def update(rng, m, n, rank, layout="nt", dtype="bf16", batches=((), ())):
    shapes = (*batches[0], m, rank), (*batches[1], rank, n)
    u, v = (
        data.laid_out(data.normal(rng, x, dtype), y) for x, y in zip(shapes, layout, strict=True)
    )
    return {"a_update": u, "b_update": v}


# ---- Parts ----


@pytest.mark.parametrize("epilogue", [paths.GELU, paths.REDUCTIONS, paths.CHOICES])
def test_parts_are_one_b(backend, rng, each_kernel, epilogue):
    b, more = parts_of(rng)
    bias = {"bias": data.normal(rng, sum(WIDTHS))} if "bias" in epilogue else {}
    before = tw.stats()["launches"]
    a = data.normal(rng, (2, M, K), "bf16")
    backend.check(a, b, epilogue, b_more=more, schedule=each_kernel, **bias)
    assert tw.stats()["launches"] == before + 1


@pytest.mark.parametrize("dtype", ["f64", "f32", "e4m3", "s8"])
@pytest.mark.parametrize("k", [0, 1, 96])
def test_the_planner_takes_parts(backend, rng, dtype, k):
    b, more = parts_of(rng, (64, 64), k, dtype)
    backend.check(data.normal(rng, (3, k), dtype), b, b_more=more)


def test_packed_parts(backend, rng):
    b, *more = (packed.draw(rng, (300, n), zero=8) for n in (64, 128, 64))
    for schedule in (None, "kernel=portable"):
        backend.check(data.normal(rng, (5, 300), "f16"), b, b_more=tuple(more), schedule=schedule)


def test_each_call_finds_its_own_parts(backend, rng):
    """The sizes and strides are the same, so only the places of the parts tell them apart."""
    a = data.normal(rng, (M, K), "bf16")
    for widths in ((64, 192), (128, 128), (128, 128)):
        b, more = parts_of(rng, widths)
        backend.check(a, b, b_more=more)
    shifted = data.laid_out(more[0], "t", offset=1)
    backend.check(a, b, b_more=(shifted,))


def test_a_set_takes_parts(backend, rng):
    b, more = parts_of(rng)
    a = data.normal(rng, (M, K), "bf16")
    kernels = backend.call(tw.compile, a, b, b_more=more, dynamic={"m": (1, 64)}, max_kernels=2)
    backend.check(a[:3], b, kernels=kernels, b_more=more)
    with pytest.raises(tw.Error, match=r"'b_more\[1\]' is missing"):
        backend.run(a, b, kernels=kernels, b_more=more[:1])
    with pytest.raises(tw.Error, match="n cannot have a range"):
        backend.call(tw.compile, a, b, b_more=more, dynamic={"n": (1, 512)})


@pytest.mark.host
def test_mistakes_with_parts(rng):
    a, (b, (other, _)) = data.normal(rng, (M, K), "bf16"), parts_of(rng)
    for first, more, keywords, message in (
        (b, [other], {}, "must be a tuple of up to two"),
        (b, (other[:, :60],), {}, r"'b_more\[0\]' has shape \(104, 60\).* multiple of 64"),
        (b[:, :8], (other,), {}, r"'b' has shape \(104, 8\)"),
        (b, (other, other[1:]), {}, r"'b_more\[1\]' has shape \(103, 64\)"),
        (b, (other.astype("f4"),), {}, "the dtype of 'b'"),
        (b, (np.ascontiguousarray(other),), {}, "must be contiguous"),
        (b, (other,), {"offsets": np.array([K])}, "cannot go with 'offsets'"),
        (b, (other,), {"out": np.zeros((M, 128), "f4")}, r"must have shape \(37, 192\)"),
    ):
        with pytest.raises(tw.Error, match=message):
            tw.matmul(a, first, b_more=more, **keywords)
    with pytest.raises(tw.Error, match="a whole number of tiles"):
        tw.explain(a, b, b_more=(other,), arch="sm_90a", schedule="tile=64x128,swap=0")
    # The portable kernel may copy f32, but need not, so this A is not at fault.
    row, wide = np.broadcast_to(np.float32(1), (M, K)), np.zeros((64, K), "f4").T
    with pytest.raises(tw.Error, match="a whole number of tiles"):
        tw.explain(row, wide, b_more=(wide,), arch="sm_80", schedule="tile=64x128,swap=0")
    memory = np.zeros((64, K), "f4")
    with pytest.raises(tw.Error, match=r"'out' overlaps 'b_more\[0\]'"):
        out = memory.reshape(-1)[:128].reshape(1, 128)
        tw.matmul(np.ones((1, K), "f4"), memory.copy().T, b_more=(memory.T,), out=out)


# ---- Updates ----


@pytest.mark.parametrize(("rank", "layout"), [(16, "nt"), (72, "nt"), (5, "tn"), (0, "nt")])
def test_an_update_is_added_before_the_epilogue(backend, rng, each_kernel, rank, layout):
    a, b = data.factors(rng, M, 75, K)
    thin = update(rng, M, 75, rank, layout)
    backend.check(a, b, "relu(acc)", out_dtype="f32", schedule=each_kernel, **thin)


def test_an_update_has_a_known_value(backend):
    one = np.ones((1, 1), data.DTYPES["f16"])
    assert backend.run(2 * one, 3 * one, a_update=4 * one, b_update=5 * one).item() == 26


@pytest.mark.parametrize("batches", [((2,), (2,)), ((2,), ()), ((), (2,))], ids=str)
def test_a_batch_may_share_either_factor_of_an_update(backend, rng, batches):
    a, b = data.normal(rng, (2, M, K), "f32"), data.normal(rng, (K, 40), "f32")
    backend.check(a, b, **update(rng, M, 40, 8, dtype="f16", batches=batches))


def test_each_group_has_its_own_update(backend, rng, each_kernel):
    a, b = (
        data.normal(rng, (M, K), "bf16"),
        data.laid_out(data.normal(rng, (3, K, 48), "bf16"), "t"),
    )
    thin = update(rng, M, 48, 16, batches=((), (3,)))
    backend.check(a, b, offsets=grouped.uneven_ends(rng, 3, M), schedule=each_kernel, **thin)


def test_an_update_goes_to_the_first_of_two_packed_weights(backend, rng):
    pair = tuple(packed.draw(rng, (256, 80), zero=8) for _ in range(2))
    backend.check(data.normal(rng, (9, 256), "bf16"), pair, "acc - acc2", **update(rng, 9, 80, 16))


def test_a_set_takes_any_rank(backend, rng):
    a, b = data.factors(rng, M, 64, K)
    kernels = backend.call(tw.compile, a, b, **update(rng, M, 64, 16))
    for rank in (8, 32):
        backend.check(a, b, kernels=kernels, **update(rng, M, 64, rank))


EXPORTER = """
#include <stdio.h>
#include <tilewright.h>
#define MATRIX(...) &(tw_tensor){NULL, TW_BF16, 2, (int64_t[]){__VA_ARGS__}, NULL, TW_CPU}
int main(int count, char **words) {
    const tw_call call = {.size = sizeof call, .a = MATRIX(50, 104), .b = MATRIX(104, 64),
                          .a_update = MATRIX(50, 16), .b_update = MATRIX(16, 64)};
    const tw_options options = {
        .size = sizeof options, .arch = words[count - 1], .m = {1, 50}, .max_kernels = 1};
    char *header, *source;
    if (tw_export(&call, &options, "lora", &header, &source, NULL) != TW_OK)
        return 1;
    fputs(header, fopen("lora.h", "w"));
    fputs(source, fopen("lora.c", "w"));
    tw_free(header);
    tw_free(source);
}
"""


@pytest.mark.device
@pytest.mark.unforced
def test_an_export_with_an_update(backend, rng, tmp_path):
    words = command.built(tmp_path, EXPORTER), kernels.device_arch(backend)
    subprocess.run(words, cwd=tmp_path, env=command.environment(), check=True)
    assert "a_update; // bf16, stored as [m, rank]" in (tmp_path / "lora.h").read_text()
    export = exports.Export(ctypes.CDLL(exports.linked(tmp_path, ["lora"])), "lora", backend)
    shapes = (M, K), (K, 64), (M, 16), (16, 64)
    a, b, u, v = (data.normal(rng, shape, "bf16") for shape in shapes)
    there = [backend.upload(x, guarded=True) for x in (a, b, data.poisoned((M, 64), "bf16"), u, v)]
    assert export.launch(exports.Args((M,), tuple(map(exports.tensor, there)))) is None
    reference.assert_matches(there[2].fetch(), a, b, None, parts.expected, a_update=u, b_update=v)
    export.unload()


@pytest.mark.host
def test_mistakes_with_an_update(rng):
    a, b = data.factors(rng, M, 64, K)
    u, v = update(rng, M, 64, 16).values()
    for first, second, message in (
        (u, None, "come as a pair"),
        (u[1:], v, r"'a_update' has shape \(36, 16\), but must have shape \(37, 16\)"),
        (u, v.T, r"'b_update' has shape \(64, 16\), but must have shape \(16, 64\)"),
        (u.astype("f4"), v.astype("f4"), "both be f16 or both bf16"),
    ):
        with pytest.raises(tw.Error, match=message):
            tw.matmul(a, b, a_update=first, b_update=second)
    with pytest.raises(tw.Error, match="summed in f32, but 'a' is f64"):
        tw.matmul(a.astype("f8"), b.astype("f8"), a_update=u, b_update=v)
