"""Giving scores, running evaluators, and what the scores say."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import pyarrow as pa

from lusser_collector.analysis import agreement, runs, scores, verdicts
from lusser_collector.analysis.filter import Filter
from lusser_collector.common.records import Score, ScoreSource
from lusser_collector.errors import BadInput
from lusser_collector.history.base import Base, By, File


class ScoreMethods(Base):
    def score(
        self,
        run_id: str,
        name: str,
        value: float | bool | str,
        *,
        comment: str | None = None,
        step: int | None = None,
        source: ScoreSource = "program",
        scored_by: str | None = None,
    ) -> None:
        """Give a score. `run_id` is a whole run or trace id; the run itself may arrive later."""
        from lusser_collector.otlp.scores import checked  # loads every dialect

        if value is None:
            raise BadInput("A score needs a value. Give a number, True, False or a label.")
        given = Score(run_id, name, value, None, comment, step, None, source, scored_by)
        with self._connect() as connection:
            connection.score([checked(given)])

    def import_scores(
        self,
        path: File,
        *,
        source: ScoreSource = "program",
        scored_by: str | None = None,
        day_first: bool | None = None,
    ) -> int:
        """Store all the scores of a CSV or JSON file, or none, and return how many.

        Its columns are run_id, name and value, and optionally step, label, comment, source,
        scored_by and scored_at.
        """
        from lusser_collector.importers.scores import read_scores

        found = read_scores(Path(path), source, scored_by, day_first)
        with self._select() as everything:
            return verdicts.store_file(everything, Path(path), found, everything.connection.score)

    def evaluate(
        self,
        evaluator: Callable[[Any], Any],
        filter: Filter | None = None,
        *,
        name: str | None = None,
        sample: float = 1.0,
        limit: int | None = None,
        concurrency: int = 4,
        timeout: float = 300.0,
        max_cost_usd: float | None = None,
        again: bool = False,
    ) -> pa.Table:
        """Call `evaluator` on each finished run that it has not scored, newest first.

        The evaluator may be async, and runs in a thread. Its argument has the main columns of
        `runs`, and the lists `steps`, `messages` and `scores`, each as an attribute and as a key.
        It returns one of these:

        - A number, a boolean or a label. The score gets `name`, or else the function's name.
        - A pair of such a value and a comment.
        - A dict with `value`, and any of `comment`, `label`, `name`, `step` and `cost_usd`.
        - A list of those, or a dict of them by name, for several scores.
        - None, which skips the run for good.

        An exception, a timeout or a value such as NaN is an error, and never a low score. `sample`
        chooses the same runs for every evaluator.

        The result has one row: evaluator, scored, skipped, errors, earlier (runs that it had scored
        before), left, cost_usd, stopped (why it ended early), first_errors (run_id, error).
        """
        from lusser_collector.evaluators.evaluation import Evaluation, Options

        options = Options(sample, limit, concurrency, timeout, max_cost_usd, again)
        return Evaluation(self, evaluator, name, filter, options).run().table()

    def scores(self, run_id: str) -> pa.Table:
        """One run's rows of `scores`."""
        with self._select() as everything:
            return scores.of_run(everything, runs.find(everything, run_id))

    def score_summary(self, filter: Filter | None = None, *, by: By = ()) -> pa.Table:
        """A row for each score's name, or for each name in each group.

        name, kind, runs, mean, low, high, labels (label, runs), errors (the runs on which its
        evaluator failed).

        A run counts once, with the mean of its steps' and scorers' values. True and labels such as
        "pass" count as 1, and their opposites as 0. The 95% interval is Wilson's for values of 0
        and 1, and otherwise a t interval. Trials of one task count as dependent.
        """
        with self._select(filter) as selection:
            return scores.summary(selection, by)

    def agreement(self, filter: Filter | None = None) -> pa.Table:
        """Each score against people's verdicts, on the runs that have both.

        name, runs, failed, auroc, auroc_low, auroc_high, result (too few runs, no better than
        chance, better than chance, reversed), reading. For a score from 0 to 1, which passes a run
        at 0.5: agreement, low, high, kappa, missed_failures, false_alarms.

        `auroc` is how often a good run scores higher than a failed one. `kappa` is Cohen's, which
        is 0 for agreement by chance. A result needs 10 good and 10 failed runs. For a fair test,
        judge runs of the audit, and do not let the evaluator read `outcome`.
        """
        with self._select(filter) as selection:
            return agreement.agreement(selection)
