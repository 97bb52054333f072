"""Prints a shapes file of random problems, the same for the same seed."""

import argparse
import csv
import dataclasses
import functools
import itertools
import math
import random
import sys
from typing import Any

from bench.shapes import BALANCES, ITEM_BYTES, LAYOUTS, STRIDES, GroupedRow, Row, StridedRow

MAX_SIZE = 16384
MAX_BATCH = 256
MAX_ELEMENTS = 2**29
ALIGNED_ELEMENTS = 8
BATCHED_SHARE = 0.15
# An H100 needs over 20 us for either of these, even at its peak rates.
HEAVY_FLOPS = 20e9
HEAVY_BYTES = 70e6

# ---- For --mixed ----

# Each kind's weight, the ranges of its batch, M, N and K, and what aligned sizes are multiples of.
SHAPES = {
    "layer": (30, [(1, 1), (1, 16384), (512, 16384), (512, 16384)], 128),
    "large": (22, [(1, 1), (256, 8192), (256, 8192), (64, 16384)], 16),
    "any": (22, [(1, 1), (1, 16384), (1, 16384), (1, 16384)], 16),
    "batched": (12, [(2, 512), (8, 2048), (8, 2048), (8, 2048)], 16),
    "deep": (6, [(1, 1), (1, 1024), (1, 1024), (8192, 131072)], 16),
    "tall": (4, [(1, 1), (16384, 1000000), (1, 128), (1, 256)], 16),
    "many": (4, [(512, 50000), (1, 64), (1, 64), (1, 128)], 16),
}
DTYPE_WEIGHTS = {
    "bf16": 48,
    "f16": 5,
    "e4m3": 10,
    "e5m2": 2,
    "s8": 7,
    "tf32": 9,
    "f32": 10,
    "f64": 9,
}
EPILOGUE_WEIGHTS = {
    "": 66,
    "gelu(acc + bias[n])": 7,
    "acc + c[m,n]": 7,
    "silu(acc) * acc2": 4,
    "pre[m,n] = acc + bias[n]; relu(pre)": 3,
    "total[m] = sum(acc * acc); acc": 5,
    "total[n] = sum(acc); acc": 5,
    "top[] = max(abs(acc)); acc": 3,
}
MIXED_ALIGNED_SHARE = 0.7
WIDE_RESULT_SHARE = 0.12
MOST_FLOPS = 1e12
SLOW_DTYPE_FACTOR = 10
MOST_BYTES = 1e9

# ---- For --wide ----

# A third of the mixed problems get one of these in place of their own.
ODDITIES = ("vector", "short K", "tiny batch", "function", "strides")
FUNCTIONS = ("gelu(acc)", "tanh(acc)", "silu(acc)", "sigmoid(acc)")

# ---- For --grouped ----

# Each suite's weight, and the share of its problems that have groups.
GROUPED_SUITES = {
    "grouped": (30, 1.0),
    "block-fp8": (25, 0.25),
    "int4": (25, 0.15),
    "mxfp4": (12, 0.4),
    "int8": (8, 0.1),
}
GRADIENT_SHARE = 0.4  # of the products whose groups are not tiny


def _size(generator: random.Random, least: int, most: int, multiple: int = 1) -> int:
    drawn = round(math.exp(generator.uniform(math.log(least), math.log(most))))
    return -(-drawn // multiple) * multiple


def _draw(generator: random.Random, name: str, aligned: bool) -> Row:
    layout = generator.choice(LAYOUTS)
    sizes = {axis: _size(generator, 1, MAX_SIZE) for axis in "mnk"}
    if aligned:
        for axis in _contiguous_axes(layout):
            sizes[axis] = -(-sizes[axis] // ALIGNED_ELEMENTS) * ALIGNED_ELEMENTS
    batch = _size(generator, 1, MAX_BATCH) if generator.random() < BATCHED_SHARE else 1
    suite = "aligned" if aligned else "unaligned"
    return Row(suite, name, batch, sizes["m"], sizes["n"], sizes["k"], layout=layout)


def _contiguous_axes(layout: str) -> list[str]:
    """Return the axes along which A, B and the result are stored."""
    return ["k" if layout[0] == "n" else "m", "n" if layout[1] == "n" else "k", "n"]


def _suits(row: Row, aligned: bool, heavy: bool) -> bool:
    elements = row.batch * (row.m * row.k + row.n * row.k + row.m * row.n)
    flops = 2 * row.batch * row.m * row.n * row.k
    is_heavy = flops > HEAVY_FLOPS or 2 * elements > HEAVY_BYTES
    is_aligned = all(getattr(row, x) % ALIGNED_ELEMENTS == 0 for x in _contiguous_axes(row.layout))
    return elements <= MAX_ELEMENTS and is_aligned == aligned and (is_heavy or not heavy)


def random_rows(count: int, seed: int, unaligned_share: float) -> list[Row]:
    """Sizes are uniform in the logarithm. Every other row is heavy, or all would be tiny."""
    generator = random.Random(seed)
    rows: list[Row] = []
    for index in range(count):
        aligned = int((index + 1) * unaligned_share) == int(index * unaligned_share)
        row = _draw(generator, f"random-{index}", aligned)
        while not _suits(row, aligned, heavy=index % 2 == 0):
            row = _draw(generator, row.name, aligned)
        rows.append(row)
    return rows


def arbitrary_rows(count: int, seed: int, layout: str = "nt") -> list[Row]:
    """Sizes up to 8192, uniform in the logarithm, as a program with no fixed shapes has them."""
    generator = random.Random(seed)
    sizes = ([round(8192 ** generator.random()) for _ in "mnk"] for _ in range(count))
    return [Row("any", f"any-{i}", 1, m, n, k, layout=layout) for i, (m, n, k) in enumerate(sizes)]


def layer_rows(count: int, seed: int) -> list[Row]:
    """Layers with only a few waves of tiles, where the choice of schedule matters most."""
    generator = random.Random(seed)
    size = functools.partial(_size, generator)
    sizes = ((size(96, 3072), size(1024, 12288, 128), size(1024, 16384, 128)) for _ in range(count))
    return [Row("layer", f"layer-{i}", 1, *each, layout="nt") for i, each in enumerate(sizes)]


def _draw_mixed(generator: random.Random, name: str) -> Row:
    def choose(weights: dict[str, int]) -> str:
        return generator.choices(list(weights), list(weights.values()))[0]

    shape = choose({kind: weight for kind, (weight, _, _) in SHAPES.items()})
    _, ranges, multiple = SHAPES[shape]
    batch, m, n, k = (_size(generator, *span) for span in ranges)
    dtype = choose(DTYPE_WEIGHTS)
    layout = generator.choice(("nt",) * (4 if shape == "layer" else 0) + LAYOUTS)
    sizes = {"m": m, "n": n, "k": k}
    if shape == "layer" or generator.random() < MIXED_ALIGNED_SHARE:
        for axis in {*_contiguous_axes(layout), *("nk" if shape == "layer" else "")}:
            sizes[axis] = -(-sizes[axis] // multiple) * multiple
    epilogue = choose(EPILOGUE_WEIGHTS)
    narrow = "bf16" if dtype in ("e4m3", "e5m2", "s8") else dtype.replace("tf32", "f32")
    out = "f32" if dtype != "f64" and generator.random() < WIDE_RESULT_SHARE else narrow
    out = "s32" if dtype == "s8" and not epilogue else out
    return Row(shape, name, batch, sizes["m"], sizes["n"], sizes["k"], dtype, out, layout, epilogue)


def _is_brief(row: Row) -> bool:
    flops = 2 * row.batch * row.m * row.n * row.k
    most = MOST_FLOPS / (SLOW_DTYPE_FACTOR if row.dtype in ("f32", "f64") else 1)
    inputs = row.k * (row.m + row.n) * ITEM_BYTES[row.dtype]
    return (
        flops <= most and row.batch * (inputs + row.m * row.n * ITEM_BYTES[row.out]) <= MOST_BYTES
    )


def mixed_rows(count: int, seed: int) -> list[Row]:
    """Problems of every dtype, layout and kind of epilogue, none of which takes over a few ms."""
    generator = random.Random(seed)
    drawn = (_draw_mixed(generator, f"mixed-{index}") for index in itertools.count())
    return list(itertools.islice(filter(_is_brief, drawn), count))


def _made_odd(generator: random.Random, row: StridedRow) -> StridedRow:
    def few(most: int) -> int:
        return generator.randint(1, most)

    changes: dict[str, Any] = {}
    match kind := generator.choice(ODDITIES):
        case "vector":
            changes[generator.choice("mn")] = 1
        case "short K":
            changes["k"] = few(16)
        case "tiny batch":
            changes = {"batch": 1000 * few(100), "m": few(8), "n": few(8), "k": few(64)}
        case "function":
            dtype = generator.choice(("bf16", "tf32", "f32"))
            changes = {"dtype": dtype, "out": "f32", "epilogue": generator.choice(FUNCTIONS)}
        case "strides":
            changes["strides"] = generator.choice(STRIDES if row.batch > 1 else STRIDES[:-1])
    return dataclasses.replace(row, suite=kind.replace(" ", "-"), **changes)


def wide_rows(count: int, seed: int) -> list[Row]:
    """The mixed problems, and the odd kinds at which a library is most likely to fall off."""
    generator = random.Random(seed)
    rows = (StridedRow(**vars(_draw_mixed(generator, f"wide-{i}"))) for i in itertools.count())
    drawn = (_made_odd(generator, row) if generator.random() < 1 / 3 else row for row in rows)
    return list(itertools.islice(filter(_is_brief, drawn), count))


def _draw_grouped(generator: random.Random, name: str) -> GroupedRow:
    size = functools.partial(_size, generator)
    suite = generator.choices(list(GROUPED_SUITES), [x for x, _ in GROUPED_SUITES.values()])[0]
    groups = size(4, 256, 4) if generator.random() < GROUPED_SUITES[suite][1] else 1
    m = size(1, 4096) if groups == 1 else size(4, 65536, 4)
    n, k = (size(768, 28672 if groups == 1 else 8192, 128) for _ in "nk")
    is_gradient = suite == "grouped" and m > groups * 32 and generator.random() < GRADIENT_SHARE
    dtype = "e4m3" if suite == "block-fp8" else "bf16"
    balance = generator.choice(BALANCES[1:]) if groups > 1 else "even"
    layout = "tn" if is_gradient else "nt"
    return GroupedRow(suite, name, 1, m, n, k, dtype, "bf16", layout, "", groups, balance)


def grouped_rows(count: int, seed: int) -> list[Row]:
    """Layers with groups, block scales or packed weights, at the sizes that models have."""
    generator = random.Random(seed)
    drawn = (_draw_grouped(generator, f"grouped-{index}") for index in itertools.count())
    brief = (x for x in drawn if _is_brief(x) and x.groups * x.n * x.k <= MOST_BYTES)
    return list(itertools.islice(brief, count))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.random_shapes", description=__doc__)
    parser.add_argument("--count", type=int, default=300)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--unaligned", type=float, default=1 / 3, help="their share; a third")
    parser.add_argument("--mixed", action="store_true", help="all dtypes, and epilogues too")
    parser.add_argument("--wide", action="store_true", help="those, strides, and odd shapes")
    parser.add_argument("--grouped", action="store_true", help="groups, scales and packed weights")
    parser.add_argument("--layers", action="store_true", help="with a few waves of tiles")
    parser.add_argument("--arbitrary", choices=LAYOUTS, help="any sizes up to 8192, in this layout")
    arguments = parser.parse_args()
    writer = csv.writer(sys.stdout, lineterminator="\n")
    kind = GroupedRow if arguments.grouped else StridedRow if arguments.wide else Row
    writer.writerow(x.name for x in dataclasses.fields(kind))
    if arguments.grouped:
        rows = grouped_rows(arguments.count, arguments.seed)
    elif arguments.wide:
        rows = wide_rows(arguments.count, arguments.seed)
    elif arguments.layers:
        rows = layer_rows(arguments.count, arguments.seed)
    elif arguments.arbitrary:
        rows = arbitrary_rows(arguments.count, arguments.seed, arguments.arbitrary)
    elif arguments.mixed:
        rows = mixed_rows(arguments.count, arguments.seed)
    else:
        rows = random_rows(arguments.count, arguments.seed, arguments.unaligned)
    writer.writerows(map(dataclasses.astuple, rows))


if __name__ == "__main__":
    main()
