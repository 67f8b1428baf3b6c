"""What changed between sets of runs, and the gates that hold a change back."""

from collections.abc import Mapping
from pathlib import Path

import pyarrow as pa

from lusser.budget import Budget
from lusser_collector.analysis import backtest, baselines, comparison, drops, gates
from lusser_collector.analysis.filter import Filter
from lusser_collector.analysis.score_gates import checked_limits
from lusser_collector.analysis.selection import Selection
from lusser_collector.history.base import Base, File


class ChangeMethods(Base):
    def compare(self, base: Filter, candidate: Filter) -> pa.Table:
        """One row. It is an error if a side has no finished run.

        result (better, worse, cannot tell), difference, low, high, paired_tasks, tasks_won,
        tasks_lost, more_runs_needed, smallest_visible_drop, cost_change, latency_change. After
        `base_` and `candidate_`: finished, completed, completion_rate, low, high,
        verified_share, cost_per_run_usd, cost_per_completed_usd, p50_ms, p95_ms. Three lists:
        warnings; changed_tasks (task, change, and each side's completed and finished); and
        changes, ranked (kind, name, tool, base_share, candidate_share, beyond_chance,
        example_runs). With an estimate for each side: estimated_result, estimated_difference,
        estimated_low, estimated_high, and each side's estimated_completion. The list `scores` has
        name, label, kind, result (higher, lower, cannot tell), difference, low, high, paired_tasks,
        and each side's mean and runs.

        The result is better or worse when the interval of the difference leaves out zero. A task is
        won or lost when its rate moved at all. `more_runs_needed` gives an 80% chance of showing a
        difference of the observed size. There is a warning when the verified shares are over 10
        points apart or both zero, and when the sides share runs. `changes` shows what moved
        together, and not what caused what.
        """
        with self._connect() as connection:
            return comparison.compare(Selection(connection, base), Selection(connection, candidate))

    def drop(self, filter: Filter | None = None) -> pa.Table:
        """The stretch in which completion fell beyond chance: one row, or none.

        version (null for all of them), since, until (null if it lasts), rate_before,
        rate_during, runs_before, runs_during, changes (as in `compare`).

        It finds the stretch that falls furthest below all before it, and confirms that with
        `compare`. If there is none, it searches the latest version alone.
        """
        with self._select(filter) as selection:
            return drops.drop(selection)

    def check(
        self,
        filter: Filter | None = None,
        *,
        min_runs: int = 1,
        min_completion: float | None = None,
        min_estimated_completion: float | None = None,
        min_verified: float | None = None,
        max_flagged: float | None = None,
        max_cost_usd: float | None = None,
        max_latency_ms: float | None = None,
        baseline: File | None = None,
        strict: bool = False,
        allow_unfinished: bool = False,
        min_score: Mapping[str, float] | None = None,
        max_score: Mapping[str, float] | None = None,
    ) -> pa.Table:
        """gate, passed, observed, limit, detail: a row for each gate that applies.

        The cost is a run's mean, and the latency a run's 95th percentile. `strict` fails what
        the runs cannot settle: a "cannot tell", or an interval that reaches below the floor.
        `min_score` and `max_score` bound the means of the scores that they name.

        A gate that cannot be measured fails, as when there is no estimate or no known cost. The
        baseline fails if one of its tasks has no finished run, or if `compare` says worse. A run
        that is running or waiting fails the check, unless `allow_unfinished` is true.
        """
        bounds = (min_completion, min_verified, max_flagged, max_cost_usd, max_latency_ms)
        path = None if baseline is None else Path(baseline)
        scores = checked_limits("min_score", min_score), checked_limits("max_score", max_score)
        asked = gates.Gates(
            min_runs, *bounds, path, strict, allow_unfinished, min_estimated_completion, *scores
        )
        with self._select(filter) as selection:
            return gates.check(selection, asked)

    def save_baseline(self, path: File, filter: Filter | None = None) -> None:
        """Write each task's counts as JSON, for `check` to hold later runs to.

        The runs must have fewer than 50,000 tasks. A file is replaced only if it is a baseline that
        this release can read.
        """
        with self._select(filter) as selection:
            baselines.save_baseline(selection, Path(path))

    def backtest(
        self, budget: Budget, filter: Filter | None = None, *, stop_on_loop: bool = False
    ) -> pa.Table:
        """What a budget would have done to finished runs: `any` rule first, then each that fired.

        rule, runs, runs_stopped, good_runs, good_runs_lost, calls, calls_saved, tokens_saved,
        cost_saved_usd, lost_runs (examples). The budget's default limits apply too.
        """
        with self._select(filter) as selection:
            return backtest.backtest(selection, budget, stop_on_loop)
