"""Quantised weights for tests, and their values in f64. A back end packs them as it uploads."""

import dataclasses

import numpy as np

from support import data, scaled

FORMATS = ["u4", "e2m1", "s8", "e4m3"]
E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])
CODE_DTYPES = {"u4": np.uint8, "e2m1": np.uint8, "s8": np.int8, "e4m3": data.DTYPES["e4m3"]}


@dataclasses.dataclass
class Weights:
    codes: np.ndarray
    format: str
    scale: np.ndarray | None = None
    zero: object = 0
    block: tuple | None = None

    def values(self):
        codes = E2M1[self.codes] if self.format == "e2m1" else self.codes.astype(np.float64)
        zero = self.zero
        if isinstance(zero, np.ndarray):
            zero = scaled.applied(np.ones(codes.shape), zero, self.block)
        return scaled.applied(codes - zero, self.scale, self.block)

    def keywords(self):
        return {"scale": self.scale, "zero": self.zero, "block": self.block}


def filled(code, format, k, n, scales=None, zero=0):
    """Every code is the same, and each column has these scales along K."""
    scale = None if scales is None else np.repeat(np.float32(scales)[:, None], n, 1)
    return Weights(np.full((k, n), code).astype(CODE_DTYPES[format]), format, scale, zero)


def random_codes(rng, shape, format, whole=False):
    if format == "e4m3":
        return (data.integers if whole else data.normal)(rng, shape, "e4m3")
    if format == "e2m1" and whole:
        return rng.choice(np.flatnonzero(E2M1 % 1 == 0), shape).astype(np.uint8)
    low, high = (-128, 128) if format == "s8" else (0, 16)
    return rng.integers(low, high, shape).astype(CODE_DTYPES[format])


def draw(rng, shape, format="u4", block=(128, 1), scale="f16", zero=0, letter="t", whole=False):
    """Weights that f16 and bf16 hold exactly. A `zero` that is a dtype gives one for each block."""
    codes = data.laid_out(random_codes(rng, shape, format, whole), letter)
    scales = data.laid_out(scaled.scales(rng, codes, block, scale, whole=True), letter)
    if isinstance(zero, str):
        most = 16 if format in ("u4", "s8") else 3 * (whole or format == "e2m1") + 1
        zero = rng.integers(0, most, scales.shape).astype(scaled.SCALE_DTYPES[zero])
    return Weights(codes, format, scales, zero, block)


def values_of(b):
    return tuple(map(values_of, b)) if isinstance(b, tuple) else b.values()


def is_packed(b):
    return isinstance(b[0] if isinstance(b, tuple) else b, Weights)


def expected(a, b, epilogue=None, **keywords):
    """scaled.expected, for a call that may have packed weights."""
    if not is_packed(b):
        return scaled.expected(a, b, epilogue, **keywords)
    dtype = data.NAMES[a.dtype]
    return scaled.expected(a, values_of(b), epilogue, factor_dtype=dtype, **keywords)
