"""The library's cost model, applied to timed schedules under any rates. It needs no GPU."""

import ctypes
import itertools
from pathlib import Path
from typing import Any

import numpy as np

from bench.problem import Problem
from bench.timings import PROBLEM_COLUMNS, Race


class _Timed(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_int64) for name in PROBLEM_COLUMNS[:4]),
        *((name, ctypes.c_char_p) for name in (*PROBLEM_COLUMNS[4:], "operand_dtype", "schedule")),
        ("suite", ctypes.c_char_p),
        ("groups", ctypes.c_int64),
    )


class CostModel:
    """Arrays have an entry for each timed schedule that is still legal, race after race.

    The plans are kept in fit.c, so only the newest CostModel can be used.
    """

    def __init__(self, build: Path, arch: str, races: list[Race]) -> None:
        self._library = ctypes.CDLL(str(build / "libbench_fit.so"))
        self._library.fit_begin.restype = self._library.fit_add.restype = ctypes.c_bool
        self._library.fit_rate.restype = ctypes.c_char_p
        if not self._library.fit_begin(arch.encode()):
            raise ValueError(f"there is no architecture called {arch}")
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
        row = race.row
        words = (row.dtype, row.out, row.layout, row.epilogue or "acc")
        texts = [text.encode() for text in (*words, Problem(row, {}).operand_dtype)]
        sizes, kind = (
            (row.batch, row.m, row.n, row.k),
            (row.suite.encode(), getattr(row, "groups", 1)),
        )
        return [
            us
            for schedule, us in race.times.items()
            if self._library.fit_add(ctypes.byref(_Timed(*sizes, *texts, schedule.encode(), *kind)))
        ]

    def predict(self, rates: Any) -> Any:
        """Return microseconds, for values in the order of `self.rates`."""
        times = np.zeros(len(self.measured))
        self._library.fit_predict(np.ascontiguousarray(rates, float).ctypes, times.ctypes)
        return times

    def regrets(self, rates: Any) -> Any:
        """Return, for each race, the measured time of the model's choice over the best one's."""
        chosen = np.lexsort((self.predict(rates), self.race))[self.starts]
        return self.measured[chosen] / np.minimum.reduceat(self.measured, self.starts)
