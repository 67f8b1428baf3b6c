"""The sections of the benchmark. Each prints a Markdown table."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from pathlib import Path

import numpy as np

from benchmarks.risk import measures, weights
from benchmarks.risk.measures import auroc, calibration_error
from benchmarks.risk.sets import LABELLED_STEPS, SETS, JudgedSet, Vector, further_sets, load
from lusser.rules.signals import SIGNALS
from lusser_collector import History

_DRAWS = 3


def row(*cells: object) -> None:
    texts = [f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in cells]
    print(f"| {' | '.join(texts)} |", flush=True)


def head(*names: str) -> None:
    print()
    row(*names)
    print("|---" * len(names) + "|")


class Tables:
    def __init__(self, folder: Path, scratch: Path) -> None:
        self.fitted = [load(folder, name, scratch) for name in SETS]
        self.sets = [*self.fitted, *(load(folder, name, scratch) for name in further_sets(folder))]
        self.labelled = load(folder, LABELLED_STEPS, scratch)
        self.names = [data.name for data in self.sets]

    def targets(self) -> None:
        head("AUROC (calibration error)", *self.names, "mean")
        self._method("A new version, with similar requests judged", measures.new_version)
        self._method("New tasks", measures.new_tasks)
        self._method("No verdicts", measures.no_verdicts)

    def harder(self) -> None:
        head("AUROC (calibration error)", *self.names, "mean")
        self._method("New tasks, and no unjudged run of them", measures.new_tasks_alone)
        self._method("No verdicts, and one version only", measures.one_version)
        bare = {data: data.without_conversation() for data in self.sets}
        self._method("A new version, steps only", lambda data: measures.new_version(bare[data]))
        self._method("No verdicts, steps only", lambda data: measures.no_verdicts(bare[data]))
        mixed = self.sets[0].joined(*self.sets[1:])
        self._method(
            "No verdicts, all sets in one history",
            lambda data: measures.no_verdicts(mixed)[np.isin(mixed.ids, data.ids)],
        )

    def curve(self) -> None:
        """Random verdicts, measured on the runs that are left."""
        head("Verdicts", *self.names)
        for count in (20, 50, 100, 200, 500):
            row(count, *(self._with_verdicts(data, count) for data in self.sets))

    def signals(self) -> None:
        sets = [*self.sets, self.labelled]
        head("Failed, of the runs with", *(data.name for data in sets))
        row("any or no signal", *(_share(data.failed) for data in sets))
        found = [data.read(data.home, "signals")["signals"].to_pylist() for data in sets]
        for name in SIGNALS:
            hits = [[name in signals for signals in runs] for runs in found]
            row(f"`{name}`", *(_share(it.failed[hit]) for it, hit in zip(sets, hits, strict=True)))

    def suspect(self) -> None:
        data = self.labelled
        retail = next(each for each in self.fitted if each.name == "retail")
        labels = {run["run_id"]: _labelled_steps(run) for run in data.runs if not run["success"]}

        def right(steps: Iterable[dict[str, object]]) -> str:
            count = sum(it["step"] in labels.get(it["run_id"], ()) for it in steps)
            return f"{count} of {len(labels)}"

        head("Suspect step", "Right", "AUROC of risk")
        row(
            "The label is on a step at all",
            f"{sum(map(bool, labels.values()))} of {len(labels)}",
            "",
        )
        baseline = History(data.home).sql("""
            select run_id, coalesce(
                min(step) filter (status = 'failed'), max(step) filter (not read_only)
            ) as step from steps group by run_id""")
        row("The first failed step, or else the last change", right(baseline.to_pylist()), "")
        both = data.joined(retail)
        for title, stored, judged in (
            ("Lusser, with these runs alone", data, data.none),
            ("Beside unjudged retail runs", both, both.none),
            ("Beside judged retail runs", both, np.isin(both.ids, retail.ids)),
        ):
            with self._without(retail), stored.learned(judged) as home:
                found = data.read(home, "risk, suspect_step as step")
            row(title, right(found.to_pylist()), auroc(data, np.array(found["risk"])))

    def _without(self, data: JudgedSet) -> AbstractContextManager[object]:
        return weights.using(weights.left_out(data.name, self.fitted))

    def _method(self, title: str, method: Callable[[JudgedSet], Vector]) -> None:
        figures = []
        for data in self.sets:
            with self._without(data):
                risk = method(data)
            figures.append((auroc(data, risk), calibration_error(data.failed, risk)))
        row(title, *map(_pair, [*figures, np.mean(figures, axis=0)]))

    def _with_verdicts(self, data: JudgedSet, count: int) -> str:
        if count > 0.7 * len(data.ids):
            return "too few runs"
        figures = []
        for seed in range(_DRAWS):
            judged = np.random.default_rng(seed).permutation(len(data.ids)) < count
            with self._without(data):
                risk = data.risk(judged)
            error = calibration_error(data.failed[~judged], risk[~judged])
            figures.append((auroc(data, risk, ~judged), error))
        return _pair(np.mean(figures, axis=0))


def _pair(figures: Iterable[float]) -> str:
    return "{:.3f} ({:.2f})".format(*figures)


def _share(failed: np.ndarray) -> str:
    return f"{failed.mean():.0%} of {len(failed):,}" if len(failed) else "never"


def _labelled_steps(run: dict) -> range:
    """The steps of the labelled message: those that it calls, or the one whose result it is."""
    at, messages = run["metadata"]["failing_message_index"], run["messages"]
    if messages[at]["role"] == "tool":
        before, own = sum(message["role"] == "tool" for message in messages[:at]), 1
    else:
        *earlier, own = (len(message.get("tool_calls") or ()) for message in messages[: at + 1])
        before = sum(earlier)
    return range(before + 1, before + own + 1)
