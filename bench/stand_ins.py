"""Arrays for planning a product that will not run. Their pages are never touched."""

from typing import Any

import ml_dtypes
import numpy as np

from bench.shapes import LONG_NAMES


def stand_in(shape: tuple[int, ...], dtype: str) -> Any:
    return np.empty(shape, getattr(ml_dtypes, LONG_NAMES[dtype], LONG_NAMES[dtype]))
