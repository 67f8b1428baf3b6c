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

        Runs that are running, waiting or cancelled are not finished. A false success ended
        normally, reported no failure, and was judged failed by someone else. Its rate is over the
        verified runs that looked successful. The cost per completed task is the cost of all
        finished runs over the completed ones, without the runs of unknown cost.

        The interval is Wilson's, on `effective_runs`, because trials of one task tend to agree. A
        run without a `task` is its own task. The interval is about further tasks like these, so it
        has a width even when every run is judged. For a single task, it is about that task.
        """
        with self._select(filter) as selection:
            return completion.completion(selection, by)

    def estimate(self, filter: Filter | None = None, *, by: By = ()) -> pa.Table:
        """The share of finished runs that really succeeded: one row, or one for each group.

        finished, unjudged, ended_normally_share, estimated_completion, low, high (null while
        nothing supports them), at_least, at_most (what the verdicts prove), audited, waiting (the
        sample's new or skipped runs), verdicts_needed (for ±10 points), reading, advice.

        The interval is about the stored runs, so it has no width once all are judged. A run that
        raised an exception, was stopped or abandoned, or reported failure is a known failure, and
        is not audited. A run that reported its own success counts as judged. Once verdicts have
        overturned three such reports of an agent, none of that agent's reports counts.

        For the sample's `waiting` runs, `low` assumes failure and `high` assumes success. If there
        is no audit but at most a fifth of the runs are unjudged, the interval is `at_least` to
        `at_most`, and risk places the estimate within it. No audit counts under the filters
        `outcome`, `unreviewed`, `audit`, `risky` and `pattern`, because a verdict changes what they
        select.
        """
        with self._select(filter) as selection:
            return estimates.estimate(selection, by)

    def consistency(self, filter: Filter | None = None) -> pa.Table:
        """k, pass_hat_k, tasks, always, sometimes, never: of tasks with k verified runs or more.

        pass^k is the chance that k trials of a task all succeed, averaged over those tasks, for k
        up to 10. Trials of different versions are pooled unless the filter chooses one.
        """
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

        Step success is the steps that succeeded over those that succeeded or failed. The law raises
        it to the power of each run's length, and `predicted` is the mean over finished runs.
        Completion above the prediction means that the agent recovers from failed steps, or that
        nobody verifies its runs. Tool-selection accuracy is the share of steps without
        `wrong_tool`, in the runs that have expected tools.
        """
        with self._select(filter) as selection:
            return compounding.compounding(selection, target, steps)

    def lengths(self, filter: Filter | None = None) -> pa.Table:
        """steps, finished, completed, completion_rate, low, high, verified_share, predicted."""
        with self._select(filter) as selection:
            return compounding.lengths(selection)
