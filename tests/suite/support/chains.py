"""Runs micro_rows.cu, which chains two micro-kernels, on whole numbers.

A case is the dtype, the layout, the first product's tile, the second's columns, and other flags.
"""

from ctypes import c_int, c_int64, c_void_p
from pathlib import Path

import numpy as np

from examples.micro import host
from support import data, kernels

ROWS = (Path(__file__).parents[1] / "micro_rows.cu").read_text()


def exact(x):
    return x.astype(np.float64)


def pointer(x):
    return c_void_p(x.address + x.start)


def map_of(backend, wanted, on_device, like):
    """A column-major matrix is mapped as its transpose."""
    like = like if like.strides[-1] == like.itemsize else like.T
    call = backend.arrays.memory.call
    return host.tensor_map(call, wanted, pointer(on_device).value, like.shape, like.strides)


def chained_source(case, arch):
    """With no columns for a second product, the headers are alike."""
    dtype, layout, tile, second_n, flags = case
    m, n, _ = map(int, tile.split("x"))
    common = f"--dtype {dtype} --layout {layout} {flags}"
    first = kernels.micro(f"{common} --tile {tile} --name first", arch)
    tile = f"{m}x{second_n}x{n}" if second_n else tile
    warps = "x".join(map(str, first[1]["warps"]))
    second = kernels.micro(f"{common} --tile {tile} --warps {warps} --name second", arch)
    switches = f"#define WGMMA {int('wgmma' in flags)}\n#define HELD {second_n}\n"
    source = kernels.with_headers(switches + ROWS, {"first": first[0], "second": second[0]})
    return source, first[1], second[1]


def check_chain(backend, rng, case):
    is_wgmma, layout = "wgmma" in case[4], case[1]
    source, first, second = chained_source(case, kernels.device_arch(backend))
    (m, n, k), second_n = first["tile"], second["tile"][1]
    dtype, b_dtype = (first[key].replace("tf32", "f32") for key in ("dtype", "b_dtype"))
    size = data.DTYPES[dtype].itemsize
    short = max(first["align"] // size, 1)
    rows, columns = m - short, n - short

    def matrix(shape, kind, letter):
        return data.laid_out(rng.integers(-1, 2, shape).astype(data.DTYPES[kind]), letter, 16)

    a, b = matrix((rows, k), dtype, layout[0]), matrix((k, columns), b_dtype, layout[1])
    b2 = matrix((columns if case[3] else k, second_n), b_dtype, layout[1])
    sums = first["accumulator_dtype"]
    shapes = [((rows, n), dtype)] * 2 + [((m, n, 2), sums), ((rows, second_n), sums)]
    blanks = [data.poisoned(*x) for x in [*shapes, ((12 + 2 * m * n,), "s32")]]
    outputs = [backend.upload(x, guarded=True) for x in blanks]
    if is_wgmma:
        wanted = [*map(first["tensor_maps"].get, "ab"), second["tensor_maps"]["b"]]
        inputs = zip(wanted, backend.upload((a, b, b2)), (a, b, b2), strict=True)
        maps = [map_of(backend, *each) for each in inputs]
        maps.append(map_of(backend, first["tensor_maps"]["c"], outputs[0], blanks[0]))
    else:
        inputs = zip(backend.upload((a, b, b2, b2)), (a, b, b2, b2), strict=True)
        maps = [host.struct(pointer(x), c_int64(max(y.strides) // size)) for x, y in inputs]
    shared = first["shared_bytes"] + second["b_bytes"] + first.get("store_bytes", 0) + 8
    if shared > first["shared_limit"]:
        raise kernels.RefusedError("the two products need too much shared memory")
    arguments = *maps, *map(pointer, outputs[1:]), *map(c_int, (rows, columns, n))
    kernels.run(backend, source, 1, first["threads"], shared, *map(bytes, arguments))

    by_tma, elements, statistics, result, facts = (x.fetch() for x in outputs)
    a, b = np.pad(exact(a), ((0, short), (0, 0))), np.pad(exact(b), ((0, 0), (0, short)))
    if is_wgmma:
        i = np.arange(k)
        a[i * 7 % rows, i] = b[i * 3 % k, i % columns] = 0
    product = a @ b
    rounded = exact(product.astype(data.DTYPES[dtype]))[:rows]
    assert np.array_equal(exact(elements[:, :columns]), rounded[:, :columns])
    assert elements[:, columns:].tobytes() == blanks[1][:, columns:].tobytes()
    both = np.stack([product.max(1), product.sum(1)], -1)
    assert np.array_equal(statistics, np.broadcast_to(both[:, None], (m, n, 2)))
    if case[3]:
        assert np.array_equal(result, 2 * rounded[:, :columns] @ exact(b2))
    told = np.array(first["thread_origins"])[:, None] + np.array(first["accumulator_offsets"])
    assert np.array_equal(facts[12:], told.ravel())
    if is_wgmma:
        assert np.array_equal(exact(by_tma), rounded)
        described = [[*x["box"], x["type"], x["swizzle"]] for x in first["tensor_maps"].values()]
        assert facts[:12].reshape(3, 4).tolist() == described
