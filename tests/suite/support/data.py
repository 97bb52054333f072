"""Makes host arrays of any dtype and layout."""

import ml_dtypes
import numpy as np

DTYPES = {
    "f64": np.dtype(np.float64),
    "f32": np.dtype(np.float32),
    "f16": np.dtype(np.float16),
    "bf16": np.dtype(ml_dtypes.bfloat16),
    "e4m3": np.dtype(ml_dtypes.float8_e4m3fn),
    "e5m2": np.dtype(ml_dtypes.float8_e5m2),
    "s8": np.dtype(np.int8),
    "s32": np.dtype(np.int32),
}
READ_ONLY_DTYPES = {
    "s64": np.dtype(np.int64),
    "u8": np.dtype(np.uint8),
    "bool": np.dtype(np.bool_),
    "e8m0": np.dtype(ml_dtypes.float8_e8m0fnu),
}
NAMES = {dtype: name for name, dtype in (DTYPES | READ_ONLY_DTYPES).items()}
INPUT_DTYPES = [name for name in DTYPES if name != "s32"]
LAYOUTS = ["nn", "nt", "tn", "tt"]

POISON = 0xFF  # NaN in every floating dtype
ALIGNMENT = 256


def normal(rng, shape, dtype="bf16"):
    if dtype in ("s8", "s32"):
        return rng.integers(-128, 128, shape).astype(DTYPES[dtype])
    return np.asarray(rng.standard_normal(shape)).astype(DTYPES[dtype])


def integers(rng, shape, dtype="bf16"):
    """Values whose sums are exact in any order."""
    return rng.integers(-3, 4, shape).astype(np.float32).astype(DTYPES[dtype])


def poisoned_bytes(count):
    raw = np.full(count + ALIGNMENT, POISON, np.uint8)
    start = -raw.ctypes.data % ALIGNMENT
    return raw[start : start + count]


def poisoned(shape, dtype):
    dtype = (DTYPES | READ_ONLY_DTYPES)[dtype]
    return poisoned_bytes(int(np.prod(shape)) * dtype.itemsize).view(dtype).reshape(shape)


def span(shape, strides):
    """The lowest offset of any element, and one past the highest."""
    if 0 in shape:
        return 0, 0
    reaches = [(size - 1) * stride for size, stride in zip(shape, strides, strict=True)]
    return sum(min(0, reach) for reach in reaches), sum(max(0, reach) for reach in reaches) + 1


def strided(values, strides, offset=0):
    """A copy with these strides, `offset` elements past an aligned address, and NaN in gaps."""
    low, high = span(values.shape, strides)
    size = values.itemsize
    memory = poisoned_bytes((offset + high - low) * size)
    byte_strides = [stride * size for stride in strides]
    start = (offset - low) * size if values.size else 0
    view = np.ndarray(values.shape, values.dtype, memory, start, byte_strides)
    view[...] = values
    return view


def laid_out(values, letter="n", multiple=1, offset=0):
    """A copy by rows ("n") or columns ("t"), with each line padded to a multiple of elements."""
    if letter == "t":
        return laid_out(values.swapaxes(-1, -2), "n", multiple, offset).swapaxes(-1, -2)
    strides = []
    stride = 1
    for size in reversed(values.shape):
        strides.insert(0, stride)
        stride = -(-stride * max(size, 1) // multiple) * multiple
    return strided(values, strides, offset)


def factors(rng, m, n, k, dtype="bf16", layout="nt", batch=(), values=normal, multiple=16):
    """A and B. By default their lines are padded, so that any size is aligned."""
    a = laid_out(values(rng, (*batch, m, k), dtype), layout[0], multiple)
    b = laid_out(values(rng, (*batch, k, n), dtype), layout[1], multiple)
    return a, b


def ones(*shape, dtype="bf16"):
    return laid_out(np.ones(shape).astype(DTYPES[dtype]), multiple=16)


def batch_innermost(values):
    """The same values, with those of neighbouring entries side by side."""
    return np.moveaxis(laid_out(np.moveaxis(values, -3, -1)), -1, -3)


def output(shape, dtype="bf16", letter="n", multiple=16, offset=0):
    return laid_out(poisoned(shape, dtype), letter, multiple, offset)


def same_bits(x, y):
    return x.shape == y.shape and x.dtype == y.dtype and x.tobytes() == y.tobytes()
