"""Draws what `bench` and `bench.models` saved with --json as one SVG: each suite over its peers."""

import argparse
import json
import math
import statistics
import sys
from html import escape
from pathlib import Path
from typing import Any, NamedTuple

WIDTH = 840
LEFT = 110  # the suites' names
RIGHT = 100  # the figures
LINE = 20
SUITE_GAP = 12
MARGIN = 1.08  # of the axis, beyond the extreme rows
TICKS = (0.1, 0.2, 0.3, 0.5, 0.7, 0.8, 0.9, 1, 1.25, 1.5, 2, 3, 4, 5, 7, 10, 20, 50, 100)
LEAST_TICK_GAP = 36
# The background is the page's, so every colour is a middle tone that shows on white and on black.
INK = "#757e89"
LOSS = "#d1453b"


class Series(NamedTuple):
    label: str
    colour: str
    filled: bool = True


PLANNED = Series("untuned, over {peer}", "#2b7de9")
TUNED = Series("tuned, over the best of cuBLASLt's first eight", "#c26a00", filled=False)
INDUCTOR = Series("over Inductor's max-autotune", "#a05ce0")
GROUPED = Series("untuned, over PyTorch's best for groups, scales or narrow weights", "#1a9a6c")
MODELS = Series("whole models, over default torch.compile", "#c2408f")
SERIES = (PLANNED, TUNED, INDUCTOR, GROUPED, MODELS)


class Results:
    """Where files repeat a row, the first counts."""

    def __init__(self, paths: list[Path]) -> None:
        self.ratios: dict[str, dict[Series, dict[str, float]]] = {}
        self.failed: set[str] = set()
        machines = set()
        for path in paths:
            saved = json.loads(path.read_text())
            if isinstance(saved, list):
                self._add_models(saved)
                continue
            machines.add((saved["machine"], saved.get("peer", "cuBLAS")))
            for row in saved["rows"]:
                if "error" in row:
                    self.failed.add(row["name"])
                ours = TUNED if "tuning" in row else GROUPED if "groups" in row else PLANNED
                for series, key in ((ours, "ratio"), (INDUCTOR, "over_inductor")):
                    if key in row:
                        self._add(row["suite"], series, row["name"], row[key])
        if len(machines) > 1:
            raise ValueError("the files are from different machines")
        if not self.ratios:
            raise ValueError("no row has a ratio")
        if not machines:
            raise ValueError("one file must be from `python -m bench`, which names the machine")
        self.machine, self.peer = machines.pop()
        self.failed -= self.ratios.get("models", {}).get(MODELS, {}).keys()

    def _add(self, suite: str, series: Series, name: str, ratio: float) -> None:
        self.ratios.setdefault(suite, {}).setdefault(series, {}).setdefault(name, ratio)

    def _add_models(self, rows: list[dict[str, Any]]) -> None:
        """A case counts only if both modes ran, and their values were checked."""
        steps = {
            (row["case"], row["mode"]): statistics.median(row["step_seconds"])
            for row in rows
            if row["error"] is not None and not row["failure"]
        }
        for case in dict.fromkeys(row["case"] for row in rows):
            if {(case, "default"), (case, "tilewright")} <= steps.keys():
                self._add(
                    "models", MODELS, case, steps[case, "default"] / steps[case, "tilewright"]
                )
            else:
                self.failed.add(case)


def _text(x: float, y: float, words: str, anchor: str = "start", style: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y + 4.5}" text-anchor="{anchor}" {style}>{escape(words)}</text>'


def _line(x1: float, y1: float, x2: float, y2: float, style: str, colour: str = INK) -> str:
    return f'<path d="M{x1:.1f} {y1}L{x2:.1f} {y2}" stroke="{colour}" {style}/>'


def _dot(x: float, y: float, series: Series, title: str = "") -> str:
    fill = f'fill="{series.colour}" fill-opacity="{0.5 * series.filled}" stroke="{series.colour}"'
    return f'<circle cx="{x:.1f}" cy="{y}" r="3.5" {fill}><title>{escape(title)}</title></circle>'


def _mean_mark(x: float, y: float, colour: str) -> str:
    return _line(x, y - 9, x, y + 9, 'stroke-width="3"', colour)


class Chart:
    def __init__(self, results: Results) -> None:
        self._results = results
        strips = [rows for suite in results.ratios.values() for rows in suite.values()]
        ratios = [ratio for rows in strips for ratio in rows.values()]
        self._low = min(0.85, *ratios) / MARGIN
        self._high = max(1.25, *ratios) * MARGIN
        self._parts: list[str] = []

    def _x(self, ratio: float) -> float:
        share = math.log(ratio / self._low) / math.log(self._high / self._low)
        return LEFT + share * (WIDTH - LEFT - RIGHT)

    def _legend(self, y: int) -> int:
        for series in SERIES:
            if any(series in suite for suite in self._results.ratios.values()):
                label = _text(LEFT + 14, y, series.label.format(peer=self._results.peer))
                self._parts += [_dot(LEFT + 4, y, series), label]
                y += LINE
        return y

    def _strip(self, y: int, series: Series, rows: dict[str, float]) -> None:
        mean = statistics.geometric_mean(rows.values())
        for name, ratio in rows.items():
            self._parts.append(_dot(self._x(ratio), y, series, f"{name}: {ratio:.2f}"))
        self._parts += [
            _mean_mark(self._x(mean), y, series.colour),
            _text(WIDTH - 52, y, f"{mean:.2f}", "end", f'fill="{series.colour}" font-weight="700"'),
            _text(WIDTH - 6, y, f"{min(rows.values()):.2f}", "end"),
        ]

    def _suites(self, y: int) -> int:
        for name, suite in self._results.ratios.items():
            self._parts.append(_line(6, y, WIDTH - 6, y, 'opacity="0.3"'))
            height = LINE * len(suite) + SUITE_GAP
            self._parts.append(_text(6, y + height / 2, name, style='font-weight="700"'))
            for index, series in enumerate(sorted(suite, key=SERIES.index)):
                self._strip(y + (SUITE_GAP + LINE) // 2 + LINE * index, series, suite[series])
            y += height
        return y

    def _axis(self, top: int, bottom: int) -> list[str]:
        parity = self._x(1)
        losing = f'x="{LEFT}" y="{top}" width="{parity - LEFT:.1f}" height="{bottom - top}"'
        parts = [
            f'<rect {losing} fill="{LOSS}" opacity="0.09"/>',
            _text(parity - 6, top - 12, "slower", "end", f'fill="{LOSS}"'),
            _text(parity + 6, top - 12, "faster"),
            _line(parity, top - 20, parity, bottom, 'stroke-width="1.5"'),
            _text(WIDTH - 52, top - 12, "mean", "end"),
            _text(WIDTH - 6, top - 12, "worst", "end"),
        ]
        taken: list[float] = []
        for tick in sorted(TICKS, key=lambda tick: abs(math.log(tick))):
            x = self._x(tick)
            if self._low <= tick <= self._high and all(abs(x - t) >= LEAST_TICK_GAP for t in taken):
                taken.append(x)
                label = _text(x, bottom + 12, f"{tick:g}\N{MULTIPLICATION SIGN}", "middle")
                parts += [_line(x, top, x, bottom, 'opacity="0.2"'), label]
        return parts

    def svg(self) -> str:
        title = f"Speed over each peer, on {self._results.machine}"
        self._parts = [_text(6, 14, title, style='font-size="16" font-weight="700"')]
        top = self._legend(42) + LINE
        bottom = self._suites(top)
        caption = "Each dot is a problem, and each bar a geometric mean. The scale is logarithmic."
        if self._results.failed:
            caption += f" Rows that failed: {len(self._results.failed)}."
        height = bottom + 50
        lines = [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" '
            f'width="{WIDTH}" height="{height}" role="img" font-size="13" fill="{INK}" '
            'font-family="Helvetica, Arial, sans-serif">',
            f"<title>{escape(title)}</title>",
            *self._axis(top, bottom),
            *self._parts,
            _text(LEFT, bottom + 36, caption),
            "</svg>",
        ]
        return "\n".join(lines) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.chart", description=__doc__)
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE")
    parser.add_argument("-o", "--output", type=Path, help="standard output by default")
    arguments = parser.parse_args()
    try:
        picture = Chart(Results(arguments.files)).svg().encode("ascii", "xmlcharrefreplace")
        (arguments.output.write_bytes if arguments.output else sys.stdout.buffer.write)(picture)
    except (KeyError, TypeError):
        parser.error("each file must come from `python -m bench --json FILE`")
    except (OSError, ValueError) as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
