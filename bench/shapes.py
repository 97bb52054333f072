"""Reads a shapes file, in any of the forms that a spreadsheet saves."""

import codecs
import csv
import re
from dataclasses import dataclass, replace
from pathlib import Path

ITEM_BYTES = {
    "f64": 8,
    "f32": 4,
    "tf32": 4,
    "f16": 2,
    "bf16": 2,
    "e4m3": 1,
    "e5m2": 1,
    "s8": 1,
    "s32": 4,
}
LONG_NAMES = {
    "f64": "float64",
    "f32": "float32",
    "f16": "float16",
    "bf16": "bfloat16",
    "e4m3": "float8_e4m3fn",
    "e5m2": "float8_e5m2",
    "s8": "int8",
    "s32": "int32",
}
LAYOUTS = ("nn", "nt", "tn", "tt")
PACKED_SUITES = ("int4", "mxfp4", "int8")
BALANCES = ("even", "random", "skewed")
# That matrix has a gap after each element. With "batch", the result's batch is innermost.
STRIDES = ("a", "b", "out", "batch")

_ALIASES = {long: short for short, long in LONG_NAMES.items()} | {
    "fp64": "f64",
    "fp32": "f32",
    "fp16": "f16",
    "double": "f64",
    "float": "f32",
    "half": "f16",
}
_DEFAULT_OUT = {"e4m3": "bf16", "e5m2": "bf16", "s8": "s32", "tf32": "f32"}


@dataclass(frozen=True)
class Row:
    """One problem. The dtype "tf32" is f32 with precision="tf32"."""

    suite: str
    name: str
    batch: int
    m: int
    n: int
    k: int
    dtype: str = "bf16"
    out: str = "bf16"
    layout: str = "nt"
    epilogue: str = ""


@dataclass(frozen=True)
class StridedRow(Row):
    strides: str = ""  # or one of STRIDES


@dataclass(frozen=True)
class GroupedRow(Row):
    """`m` counts the rows of all groups. The layout "tn" is the gradient of "nt"'s weights.

    The layout "top8" is a layer of experts, `n` wide, of which each token of width `k` takes 8.
    An e4m3 row has block scales, and one of the PACKED_SUITES has packed weights.
    """

    groups: int = 1
    balance: str = "even"

    @property
    def top_k(self) -> int:
        """0 for one product."""
        return int(self.layout[3:] or 0)


def _dtype(text: str) -> str:
    name = text.lower().removeprefix("torch.")
    name = _ALIASES.get(name, name)
    if name not in ITEM_BYTES:
        raise ValueError(f"'{text}' is not one of the dtypes {', '.join(ITEM_BYTES)}")
    return name


def _size(column: str, text: str) -> int:
    digits = text.removesuffix(".0")
    if not digits.isdecimal() or int(digits) == 0:
        raise ValueError(f"{column} must be a positive whole number, not '{text}'")
    return int(digits)


def _grouped_row(cells: dict[str, str]) -> GroupedRow:
    groups = _size("groups", cells.pop("groups"))
    layout, balance = cells.pop("layout", "nn").lower(), cells.get("balance", "even").lower()
    if not re.fullmatch(r"nn|nt|tn|top[1-9]\d*", layout):
        raise ValueError(f"with groups, layout must be nn, nt, tn or like top8, not '{layout}'")
    if balance not in BALANCES:
        raise ValueError(f"balance must be one of {', '.join(BALANCES)}, not '{balance}'")
    has_scales = cells.get("suite") == "block-fp8"
    dtype = "e4m3" if has_scales else "bf16"
    if (has_scales or cells.get("suite") in PACKED_SUITES) and layout != "nt":
        raise ValueError(f"the suite {cells['suite']} has only the layout nt, not '{layout}'")
    cells.setdefault("dtype", dtype)
    row = replace(GroupedRow(**vars(_row(cells))), layout=layout, groups=groups, balance=balance)
    if (row.batch, row.dtype, row.out, row.epilogue) != (1, dtype, "bf16", ""):
        raise ValueError(f"with groups, a row must be {dtype}, and have no batch and no epilogue")
    if row.top_k and (row.m % row.top_k or row.top_k > groups):
        raise ValueError(f"for {layout}, m must be a multiple of {row.top_k}, and groups no less")
    return row


def _row(cells: dict[str, str]) -> Row:
    if "groups" in cells:
        return _grouped_row(cells)
    if strides := cells.pop("strides", ""):
        if strides not in STRIDES:
            raise ValueError(f"strides must be one of {', '.join(STRIDES)}, not '{strides}'")
        return StridedRow(**vars(_row(cells)), strides=strides)
    m, n, k = (_size(column, cells.get(column, "")) for column in "mnk")
    dtype = _dtype(cells.get("dtype", "bf16"))
    out = _dtype(cells.get("out") or cells.get("out_dtype") or _DEFAULT_OUT.get(dtype, dtype))
    layout = cells.get("layout", "nn").lower()  # as `tilewright tune` reads the same file
    if layout not in LAYOUTS:
        raise ValueError(f"layout must be one of {', '.join(LAYOUTS)}, not '{layout}'")
    return Row(
        suite=cells.get("suite", "shapes"),
        name=cells.get("name", f"{m}x{n}x{k}"),
        batch=_size("batch", cells.get("batch", "1")),
        m=m,
        n=n,
        k=k,
        dtype=dtype,
        out="f32" if out == "tf32" else out,
        layout=layout,
        epilogue=cells.get("epilogue", ""),
    )


def _find_header(lines: list[str]) -> tuple[int, str, list[str]] | None:
    for index, line in enumerate(lines):
        for delimiter in ",;\t":
            cells = next(csv.reader([line], delimiter=delimiter), [])
            columns = [cell.strip().lower() for cell in cells]
            if {"m", "n", "k"} <= set(columns):
                return index, delimiter, columns
    return None


def read_shapes(path: Path) -> list[Row]:
    """Return the file's rows, or raise ValueError with the line at fault."""
    data = path.read_bytes()
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    lines = data.decode("utf-16" if is_utf16 else "utf-8-sig", "replace").splitlines(keepends=True)
    header = _find_header(lines)
    if header is None:
        raise ValueError(f"{path}: no line names the columns m, n and k")
    index, delimiter, columns = header
    reader = csv.reader(lines[index + 1 :], delimiter=delimiter, skipinitialspace=True)
    rows = []
    for values in reader:
        cells = {c: v.strip() for c, v in zip(columns, values, strict=False) if v.strip()}
        if not cells:
            continue
        try:
            rows.append(_row(cells))
        except ValueError as error:
            raise ValueError(f"{path}:{index + 1 + reader.line_num}: {error}") from None
    return rows


def select(rows: list[Row], names: list[str]) -> list[Row]:
    """Return the rows that have, or whose suite has, one of the names. No names means all."""
    wanted = {name.lower() for name in names}
    unknown = wanted - {label.lower() for row in rows for label in (row.suite, row.name)}
    if unknown:
        suites = ", ".join(dict.fromkeys(row.suite for row in rows))
        raise ValueError(f"no suite or row is called '{min(unknown)}'; the suites are {suites}")
    return [row for row in rows if not wanted or wanted & {row.suite.lower(), row.name.lower()}]
