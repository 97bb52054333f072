"""Prints a shapes file of random problems, the same for the same seed."""

import argparse
import csv
import dataclasses
import math
import random
import sys

from bench.shapes import LAYOUTS, Row

MAX_SIZE = 16384
MAX_BATCH = 256
MAX_ELEMENTS = 2**29
ALIGNED_ELEMENTS = 8
BATCHED_SHARE = 0.15
# An H100 needs over 20 us for either of these, even at its peak rates.
HEAVY_FLOPS = 20e9
HEAVY_BYTES = 70e6


def _draw(generator: random.Random, name: str, aligned: bool) -> Row:
    def size(limit: int) -> int:
        return round(math.exp(generator.uniform(0, math.log(limit))))

    layout = generator.choice(LAYOUTS)
    sizes = {axis: size(MAX_SIZE) for axis in "mnk"}
    if aligned:
        for axis in _contiguous_axes(layout):
            sizes[axis] = -(-sizes[axis] // ALIGNED_ELEMENTS) * ALIGNED_ELEMENTS
    batch = size(MAX_BATCH) if generator.random() < BATCHED_SHARE else 1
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


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.random_shapes", description=__doc__)
    parser.add_argument("--count", type=int, default=300)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--unaligned", type=float, default=1 / 3, help="their share; a third")
    arguments = parser.parse_args()
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(field.name for field in dataclasses.fields(Row))
    rows = random_rows(arguments.count, arguments.seed, arguments.unaligned)
    writer.writerows(map(dataclasses.astuple, rows))


if __name__ == "__main__":
    main()
