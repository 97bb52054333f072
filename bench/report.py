"""Prints rows and geometric means, and saves them as JSON."""

import json
import statistics
from pathlib import Path
from typing import Any

Record = dict[str, Any]

MANY_ROWS = 100
TAIL_ROWS = 15
CLIFFS = (1, 0.8, 0.6)

_RATIOS = {
    "ratio": "over the peer",
    "over_inductor": "over Inductor",
    "choice_over_best": "planner's choice over the best",
}


def _number(value: float | None, width: int, digits: int) -> str:
    return " " * (width - 1) + "-" if value is None else f"{value:{width}.{digits}f}"


def print_heading(machine: str, peer: str) -> None:
    print(machine)
    print(f"{'row':32}{'us':>11}{'TFLOP/s':>9}{'TB/s':>7}{peer + ' us':>11}{'ratio':>7}  schedule")


def _print_candidates(record: Record) -> None:
    notes = record["cublaslt_candidates"]
    times = " ".join(f"{note['us']:.1f}" if "us" in note else "-" for note in notes)
    print(f"    cuBLASLt's candidates: {times or 'none'}")
    for index, note in enumerate(notes):
        if "error" in note:
            print(f"    candidate {index} is left out: {note['error']}")


def print_row(record: Record) -> None:
    label = f"{record['suite']}/{record['name']}"
    tflops = record.get("tflops")
    peer = record.get("peer", "cublas")
    print(
        f"{label:32}{_number(record.get('us'), 11, 2)}"
        f"{_number(tflops, 9, 1 if (tflops or 0) >= 10 else 4)}{_number(record.get('tbps'), 7, 3)}"
        f"{_number(record.get('peer_us'), 11, 2)}{_number(record.get('ratio'), 7, 3)}"
        f"  {record.get('schedule', '')}{'' if peer.startswith('cublas') else f'  [{peer}]'}"
    )
    if "inductor_us" in record:
        print(f"{'    Inductor':32}{record['inductor_us']:11.2f}")
    if "cublaslt_candidates" in record:
        _print_candidates(record)
    for rival in record.get("rivals", []):
        if "error" in rival:
            print(f"    {rival['schedule']}: {rival['error']}")
        elif "us" in rival:
            predicted = rival["predicted_us"]
            note = "" if predicted is None else f"predicted {predicted:.2f}"
            ratio = record["peer_us"] / rival["us"] if "peer_us" in record else None
            print(f"    {note:28}{rival['us']:11.2f}{_number(ratio, 34, 3)}  {rival['schedule']}")
    if "choice_over_best" in record:
        print(f"    choice over best {record['choice_over_best']:.3f}: {record['best_schedule']}")
    if "error" in record:
        print(f"    FAILED: {record['error']}")
    print(end="", flush=True)


def means(records: list[Record]) -> dict[str, Record]:
    """Return, for each kind of ratio and each suite, its geometric mean and its worst row."""
    table: dict[str, Record] = {}
    for key in _RATIOS:
        suites: dict[str, list[tuple[float, str]]] = {}
        for record in records:
            if key in record:
                suites.setdefault(record["suite"], []).append((record[key], record["name"]))
        for suite, rows in suites.items():
            table.setdefault(key, {})[suite] = {
                "mean": statistics.geometric_mean(ratio for ratio, _ in rows),
                "rows": len(rows),
                "worst": min(rows)[0],
                "worst_row": min(rows)[1],
            }
    return table


def print_means(records: list[Record]) -> None:
    for key, suites in means(records).items():
        print(f"\ngeometric means, {_RATIOS[key]}")
        for suite, entry in suites.items():
            total = sum(record["suite"] == suite for record in records)
            print(
                f"  {suite:14}{entry['mean']:7.3f}  of {entry['rows']}/{total} rows; "
                f"worst {entry['worst']:.3f} ({entry['worst_row']})"
            )
    failed = [record["name"] for record in records if "error" in record]
    if failed:
        print(f"\nfailed: {', '.join(failed)}")


def _label(record: Record) -> str:
    sizes = f"{record['batch']} of {record['m']},{record['n']},{record['k']}"
    rest = (record.get(key) for key in ("dtype", "out", "layout", "strides", "epilogue"))
    return " ".join(filter(None, (f"{record['name']}:", sizes, *rest)))


def print_tails(records: list[Record]) -> None:
    """Among many rows, a mean hides the few that are far too slow."""
    raced = sorted((x for x in records if "ratio" in x), key=lambda x: x["ratio"])
    if len(raced) < MANY_ROWS:
        return
    counts = (f"{sum(x['ratio'] < limit for x in raced)} under {limit}" for limit in CLIFFS)
    print(f"\nof {len(raced)} rows, {', '.join(counts)} of the peer; the slowest")
    for record in raced[:TAIL_ROWS]:
        print(f"  {record['ratio']:6.2f}  {_label(record)}")
    excesses = [(x["us"] / x["predicted_us"], _label(x)) for x in raced if x.get("predicted_us")]
    print("\nthe longest, over their predicted time" * bool(excesses))
    for excess, label in sorted(excesses, reverse=True)[:TAIL_ROWS]:
        print(f"  {excess:6.2f}  {label}")


def save(path: Path, heading: Record, records: list[Record]) -> None:
    """Replace the file whole, so that an interrupted run leaves the rows that it finished."""
    partial = path.with_name(path.name + ".partial")
    partial.write_text(json.dumps(heading | {"rows": records, "means": means(records)}, indent=1))
    partial.replace(path)
