"""Translates between tw_dtype and the array libraries' dtypes."""

import functools
import importlib
from typing import Any

from tilewright._errors import MissingDependencyError

# Both are indexed by tw_dtype.
SHORT_NAMES = [""]
LONG_NAMES = [""]
_NOT_IN_NUMPY = {""}


def add_dtype(name: str, long_name: str, in_numpy: int) -> None:
    """Take the next row of device/dtypes.h. The extension gives them all as it loads."""
    SHORT_NAMES.append(name)
    LONG_NAMES.append(long_name)
    if not in_numpy:
        _NOT_IN_NUMPY.add(long_name)


def is_in_numpy(long_name: str) -> bool:
    """Say whether NumPy has the dtype without the package ml_dtypes."""
    return long_name not in _NOT_IN_NUMPY


@functools.cache
def dtype_code(dtype: Any) -> int:
    """Return the tw_dtype for a name, a dtype or a scalar type."""
    if getattr(dtype, "isnative", True) is False:
        raise TypeError(
            f"dtype {dtype} has a foreign byte order; convert with x.astype(x.dtype.newbyteorder())"
        )
    name = dtype.__name__ if isinstance(dtype, type) else str(dtype).rpartition(".")[2]
    for names in (SHORT_NAMES, LONG_NAMES):
        if name in names[1:]:
            return names.index(name)
    error = ValueError if isinstance(dtype, str) else TypeError
    raise error(f"dtype {name} is not one of {', '.join(SHORT_NAMES[1:-1])} and {SHORT_NAMES[-1]}")


@functools.cache
def numpy_dtype(code: int) -> Any:
    """Return NumPy's dtype for a tw_dtype."""
    name = LONG_NAMES[code]
    if name in _NOT_IN_NUMPY:
        try:
            importlib.import_module("ml_dtypes")
        except ImportError as error:
            raise MissingDependencyError(
                f"a {SHORT_NAMES[code]} result needs ml_dtypes: pip install ml_dtypes"
            ) from error
    return importlib.import_module("numpy").dtype(name)
