"""How often the task gets done."""

import pyarrow as pa

from lusser_collector.analysis import completion, compounding, estimates, report
from lusser_collector.analysis.filter import Filter
from lusser_collector.history.base import Base, By


class RateMethods(Base):
    def report(
        self,
        filter: Filter | None = None,
        *,
        by: By = ("agent", "version"),
        target: float = 0.9,
        steps: int = 12,
        review_load: float = 0.1,
    ) -> dict[str, pa.Table]:
        """The answers that `lusser report` prints, by name; ten rows of each ranked one.

        `groups` and `estimated_groups` are the completion and the estimate of each group of `by`.
        """
        with self._select(filter) as selection:
            return report.report(selection, by, target, steps, review_load)

    def completion(self, filter: Filter | None = None, *, by: By = ()) -> pa.Table:
        """One row, or one for each group.

        runs, finished, completed, completion_rate, low, high, verified, verified_share,
        false_successes, false_success_rate, flagged, flagged_share, tasks, effective_runs,
        cost_usd, cost_per_completed_usd, priced_completed (the completed runs of known cost).
        """
        with self._select(filter) as selection:
            return completion.completion(selection, by)

    def estimate(self, filter: Filter | None = None, *, by: By = ()) -> pa.Table:
        """The share of finished runs that really succeeded: one row, or one for each group.

        finished, unjudged, ended_normally_share, estimated_completion, low, high (null while
        nothing supports them), at_least, at_most (what the verdicts prove), audited, waiting (the
        sample's new or skipped runs), verdicts_needed (for ±10 points), reading, advice.
        """
        with self._select(filter) as selection:
            return estimates.estimate(selection, by)

    def consistency(self, filter: Filter | None = None) -> pa.Table:
        """k, pass_hat_k, tasks, always, sometimes, never: of tasks with k verified runs or more."""
        with self._select(filter) as selection:
            return completion.consistency(selection)

    def tasks(self, filter: Filter | None = None, *, limit: int | None = 1000) -> pa.Table:
        """task, trials, successes, completion_rate, succeeds: on verified runs, worst first."""
        with self._select(filter) as selection:
            return completion.tasks(selection, limit)

    def compounding(
        self, filter: Filter | None = None, *, target: float = 0.9, steps: int = 12
    ) -> pa.Table:
        """One row: what Lusser's law predicts, and what `target` over `steps` would take.

        step_success, tool_selection_accuracy, mean_steps, predicted, completion_rate, target,
        step_success_needed, target_steps.
        """
        with self._select(filter) as selection:
            return compounding.compounding(selection, target, steps)

    def lengths(self, filter: Filter | None = None) -> pa.Table:
        """steps, finished, completed, completion_rate, low, high, verified_share, predicted."""
        with self._select(filter) as selection:
            return compounding.lengths(selection)
