"""A saved count of each task's runs, to compare later runs with."""

import json
import os
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from lusser_collector.analysis.comparison import MOST_TASKS, summarise
from lusser_collector.analysis.selection import Row, Selection
from lusser_collector.analysis.stats import effective_size
from lusser_collector.analysis.values import why_empty
from lusser_collector.errors import BadInput

FORMAT = 1
_MAX_BYTES = 64 * 2**20
_HOW = "Write one with `lusser check --save FILE`."


def save_baseline(selection: Selection, path: Path) -> None:
    summary = summarise(selection)
    if not summary["finished"]:
        raise BadInput(why_empty(selection) or "No run has finished, so there is nothing to save.")
    if len(summary["by_task"]) >= MOST_TASKS:
        raise BadInput(f"A baseline holds fewer than {MOST_TASKS:,} tasks. Narrow the filter.")
    if path.is_dir():
        raise BadInput(f"{path} is a folder. Name a file, such as {path / 'baseline.json'}.")
    if path.is_file() and path.stat().st_size:
        read_baseline(path)  # so that neither a newer format nor some other file is overwritten
    counts = summary["by_task"].values()
    baseline = {
        "lusser_baseline": FORMAT,
        "saved_at": datetime.now(UTC).isoformat(timespec="seconds"),
        "verified": summary["verified"],
        "without_task": _entry(
            summary["completed"] - sum(completed for completed, _ in counts),
            summary["finished"] - sum(finished for _, finished in counts),
        ),
        "tasks": {task: _entry(*pair) for task, pair in summary["by_task"].items()},
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        draft.write_text(json.dumps(baseline, indent=2) + "\n", "utf-8")
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def read_baseline(path: Path) -> Row:
    """A summary such as `summarise` gives, of the saved runs."""
    if not path.exists():
        raise BadInput(f"There is no baseline at {path}. {_HOW}")
    try:
        with path.open("rb") as file:
            saved = json.loads(file.read(_MAX_BYTES))  # from bytes, it finds the encoding itself
        if saved["lusser_baseline"] > FORMAT:
            raise BadInput(f"A newer Lusser wrote {path}. Upgrade, or name another file.")
        by_task = {task: _counts(entry) for task, entry in saved["tasks"].items()}
        return _summary(by_task, _counts(saved["without_task"]), saved["verified"])
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError):
        raise BadInput(f"{path} is not a baseline. Name another file. {_HOW}") from None


def _entry(completed: int, finished: int) -> dict[str, int]:
    return {"completed": completed, "finished": finished}


def _counts(entry: Any) -> tuple[int, int]:
    completed, finished = entry["completed"], entry["finished"]
    if not (type(completed) is type(finished) is int and 0 <= completed <= finished):
        raise ValueError(entry)
    return completed, finished


def _summary(by_task: dict[str, tuple[int, int]], alone: tuple[int, int], verified: int) -> Row:
    by_task = {task: counts for task, counts in by_task.items() if counts[1]}
    counts = by_task.values()
    sums = {
        "completed": alone[0] + sum(completed for completed, _ in counts),
        "finished": alone[1] + sum(finished for _, finished in counts),
        "tasks": alone[1] + len(counts),
        "completed_squared": alone[0] + sum(completed**2 for completed, _ in counts),
        "finished_squared": alone[1] + sum(finished**2 for _, finished in counts),
        "product": alone[0] + sum(completed * finished for completed, finished in counts),
    }
    return sums | {
        "by_task": by_task,
        "completion_rate": sums["completed"] / sums["finished"],
        "effective_runs": effective_size(sums),
        "verified_share": verified / sums["finished"],
    }
