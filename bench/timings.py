"""Reads and writes the measured times of schedules, to which the cost model is fitted."""

import csv
import dataclasses
import zlib
from pathlib import Path

from bench.shapes import GroupedRow, Row

FOLDER = Path(__file__).with_name("timings")
PROBLEM_COLUMNS = ("batch", "m", "n", "k", "dtype", "out", "layout", "epilogue")
GROUPED_COLUMNS = ("suite", "groups", "balance")  # empty, unless the row is a GroupedRow
COLUMNS = (*PROBLEM_COLUMNS, *GROUPED_COLUMNS, "held_out", "schedule", "us", "gpu", "commit")
HELD_OUT_PERIOD = 5


@dataclasses.dataclass
class Race:
    """Schedules of one problem that were timed in turn, so that their times compare."""

    row: Row
    is_held_out: bool
    times: dict[str, float] = dataclasses.field(default_factory=dict)


def cells_of(row: Row) -> list[str]:
    columns = PROBLEM_COLUMNS + (GROUPED_COLUMNS if isinstance(row, GroupedRow) else ())
    return [str(getattr(row, column)) for column in columns]


def is_held_out(row: Row) -> bool:
    """A fixed fifth of all problems, whenever they are timed, are kept for judging a fit."""
    return zlib.crc32(",".join(cells_of(row)).encode()) % HELD_OUT_PERIOD == 0


def append(path: Path, row: Row, times: dict[str, float], gpu: str, commit: str) -> None:
    with path.open("a", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        if file.tell() == 0:
            writer.writerow(COLUMNS)
        cells = [*cells_of(row), "", "", ""][: COLUMNS.index("held_out")]
        for schedule, us in times.items():
            writer.writerow([*cells, int(is_held_out(row)), schedule, f"{us:.4g}", gpu, commit])


def read(paths: list[Path]) -> list[Race]:
    races: dict[tuple[Row, str, str], Race] = {}
    for path in paths:
        with path.open(newline="") as file:
            reader = csv.DictReader(file)
            if tuple(reader.fieldnames or ()) != COLUMNS:
                raise ValueError(f"{path} does not start with the columns {','.join(COLUMNS)}")
            for cells in reader:
                batch, m, n, k = (int(cells[column]) for column in PROBLEM_COLUMNS[:4])
                rest = (cells[column] for column in PROBLEM_COLUMNS[4:])
                row = Row("timed", f"{m}x{n}x{k}", batch, m, n, k, *rest)
                if cells["groups"]:
                    groups, balance = int(cells["groups"]), cells["balance"]
                    row = GroupedRow(**vars(row), groups=groups, balance=balance)
                    row = dataclasses.replace(row, suite=cells["suite"])
                key = (row, cells["gpu"], cells["commit"])
                race = races.setdefault(key, Race(row, cells["held_out"] == "1"))
                race.times[cells["schedule"]] = float(cells["us"])
    return list(races.values())
