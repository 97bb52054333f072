"""Block scales for tests, and their reference: the factors are scaled first, in f64."""

import numpy as np

from support import data, grouped

SCALE_DTYPES = data.DTYPES | data.READ_ONLY_DTYPES


def scales(rng, factor, block, dtype="f32", whole=False):
    """For a factor's last two dimensions. With `whole`, or in e8m0, they are powers of two."""
    counts = [-(-size // side) for size, side in zip(factor.shape[-2:], block, strict=True)]
    shape = (*factor.shape[:-2], *counts)
    exponents = rng.integers(0, 3, shape) if whole or dtype == "e8m0" else rng.uniform(-2, 2, shape)
    return (2.0**exponents).astype(SCALE_DTYPES[dtype])


def applied(factor, scale, block=None):
    values = factor.astype(np.float64)
    if scale is None:
        return values
    scale = scale.astype(np.float64)
    for axis in range(-min(factor.ndim, 2), 0):
        size, side = factor.shape[axis], block[axis] if block else 1
        while -(-size // side) > scale.shape[axis]:
            side *= 2
        scale = scale.take(np.arange(size) // side, axis)
    with np.errstate(invalid="ignore"):
        return values * scale


def expected(
    a, b, epilogue=None, *, a_scale=None, b_scale=None, a_block=None, b_block=None, **keywords
):
    """grouped.expected, for a call that may have scales."""
    if a_scale is None and b_scale is None:
        return grouped.expected(a, b, epilogue, **keywords)
    bs = b if isinstance(b, tuple) else (b,)
    b_scales = b_scale if isinstance(b_scale, tuple) else (b_scale,) * len(bs)
    bs = tuple(applied(*pair, b_block) for pair in zip(bs, b_scales, strict=True))
    dtype = data.NAMES[a.dtype]
    return grouped.expected(
        applied(a, a_scale, a_block), bs, epilogue, factor_dtype=dtype, **keywords
    )
