"""The library's cost model, applied to timed schedules under any rates. It needs no GPU."""

import ctypes
import itertools
from pathlib import Path
from typing import Any

import numpy as np

from bench.problem import Problem
from bench.shapes import Row
from bench.timings import PROBLEM_COLUMNS, Race


class _Timed(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_int64) for name in PROBLEM_COLUMNS[:4]),
        *((name, ctypes.c_char_p) for name in (*PROBLEM_COLUMNS[4:], "operand_dtype", "schedule")),
        ("suite", ctypes.c_char_p),
        ("groups", ctypes.c_int64),
    )


RANKED = np.dtype([("stock", np.intc, 12), ("binary", np.uint64), ("clocks", np.double)])


def _timed(row: Row, schedule: str) -> Any:
    words = (row.dtype, row.out, row.layout, row.epilogue or "acc", Problem(row, {}).operand_dtype)
    texts = [text.encode() for text in (*words, schedule, row.suite)]
    return ctypes.byref(_Timed(row.batch, row.m, row.n, row.k, *texts, getattr(row, "groups", 1)))


def _open(build: Path, arch: str) -> Any:
    library = ctypes.CDLL(str(build / "libbench_fit.so"))
    library.fit_begin.restype = library.fit_add.restype = ctypes.c_bool
    library.fit_rate.restype = ctypes.c_char_p
    if not library.fit_begin(arch.encode()):
        raise ValueError(f"there is no architecture called {arch}")
    return library


def rankings(build: Path, arch: str, rows: list[Row], most: int) -> list[Any]:
    """Return each row's best plans, with the planner's choice first."""
    library, room = _open(build, arch), np.zeros(most, RANKED)
    return [room[: library.fit_rank(_timed(row, ""), room.ctypes, most)].copy() for row in rows]


class CostModel:
    """Arrays have an entry for each timed schedule that is still legal, race after race.

    The plans are kept in fit.c, so only the newest CostModel can be used.
    """

    def __init__(self, build: Path, arch: str, races: list[Race]) -> None:
        self._library = _open(build, arch)
        self.rates: dict[str, float] = {}
        for index in itertools.count():
            value = ctypes.c_double()
            if not (name := self._library.fit_rate(index, ctypes.byref(value))):
                break
            self.rates[name.decode()] = value.value

        legal = [(race, self._add(race)) for race in races]
        self.races = [race for race, times in legal if times]
        counts = [len(times) for _, times in legal if times]
        if not counts:
            raise ValueError("there is no legal schedule among these timings")
        self.measured = np.array([us for _, times in legal for us in times])
        self.race = np.repeat(np.arange(len(counts)), counts)
        self.starts = np.cumsum([0, *counts[:-1]])

    def _add(self, race: Race) -> list[float]:
        times = race.times.items()
        return [us for schedule, us in times if self._library.fit_add(_timed(race.row, schedule))]

    def predict(self, rates: Any) -> Any:
        """Return microseconds, for values in the order of `self.rates`."""
        times = np.zeros(len(self.measured))
        self._library.fit_predict(np.ascontiguousarray(rates, float).ctypes, times.ctypes)
        return times

    def regrets(self, rates: Any) -> Any:
        """Return, for each race, the measured time of the model's choice over the best one's."""
        chosen = np.lexsort((self.predict(rates), self.race))[self.starts]
        return self.measured[chosen] / np.minimum.reduceat(self.measured, self.starts)
