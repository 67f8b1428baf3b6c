"""The one way to read what the collector has stored."""

import os
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

import pyarrow as pa

from lusser.budget import Budget
from lusser_collector.analysis import (
    backtest,
    baselines,
    catalogue,
    causes,
    comparison,
    completion,
    compounding,
    drops,
    estimates,
    gates,
    good_runs,
    patterns,
    report,
    risk_quality,
    runs,
    signals,
    verdicts,
)
from lusser_collector.analysis.filter import Filter
from lusser_collector.analysis.selection import Answers, Selection
from lusser_collector.analysis.verdicts import Source
from lusser_collector.client import Connection, connect
from lusser_collector.client.protocol import Params
from lusser_collector.errors import BadInput

By = str | Sequence[str]
File = str | os.PathLike[str]


class History:
    """Answers questions about runs, whether or not a collector is running.

    It reads the collector at `url`, or the folder `home`; with neither, `LUSSER_URL` or
    `LUSSER_HOME`. It holds nothing open between calls, and threads can share it.

    An answer is an Arrow table, about the runs that its `filter` selects. Shares are from 0 to
    1, `low` and `high` bound a 95% interval, and what is not known is null. A ranked answer has
    its first `limit` rows. `by` names one or more of agent, version, task, model, conversation,
    principal, hour, day, any run attribute, and time, whose buckets fit the data (their width
    is in `bucket_seconds`). A bucket without runs has no row.
    """

    def __init__(
        self,
        home: File | None = None,
        *,
        url: str | None = None,
        token: str | None = None,
    ) -> None:
        if str(home).startswith(("http://", "https://")):
            raise BadInput("A home is a folder. Name a collector with History(url=...).")
        self._home, self._url, self._token = home, url, token
        self._answers: Answers | None = None  # a query cache, set only for one dashboard render

    # SQL

    def sql(self, query: str, params: Params = None, *, max_rows: int | None = None) -> pa.Table:
        """Run one read-only statement. A result past the row limit is an error, never cut."""
        limits = {} if max_rows is None else {"max_rows": max_rows}
        with self._connect() as connection:
            return connection.query(query, params, **limits)

    def schema(self) -> pa.Table:
        """table, table_comment, column, type, comment."""
        with self._select() as everything:
            return catalogue.schema(everything)

    # Finding runs

    def runs(
        self, filter: Filter | None = None, *, limit: int | None = 50, offset: int = 0
    ) -> pa.Table:
        """A page of runs: those flagged and unreviewed first, then the newest.

        It has the narrow columns of `runs`, the start of `input` and `reason`, and `why`: what
        is wrong with the run, in words. A filter's `risky` or `audit` gives another order.
        """
        with self._select(filter) as selection:
            return runs.page(selection, limit, offset)

    def count(self, filter: Filter | None = None) -> int:
        """How many runs the filter selects."""
        with self._select(filter) as selection:
            return runs.count(selection)

    # One run, named by its id, a unique start of it, or a trace's id

    def run(self, run_id: str) -> pa.Table:
        """Its row of `runs`, and `why`."""
        with self._select() as everything:
            return runs.one(everything, run_id)

    def steps(self, run_id: str) -> pa.Table:
        """Its rows of `steps`, in order."""
        with self._select() as everything:
            return runs.whole_steps(everything, run_id)

    def timeline(self, run_id: str, *, full: bool = False) -> pa.Table:
        """Its steps, model calls, sub-agents, searches and conversation, in order.

        kind, depth, name, role, text, step, span_id, started_at, duration_ms, input_tokens,
        output_tokens, cost_usd, error, score. With `full`, messages and results are whole, and
        there are rows for the tools that a model was given and the documents that were found.
        """
        from lusser_collector.analysis.timeline import read_timeline  # loads every dialect

        with self._select() as everything:
            return read_timeline(everything.connection, runs.find(everything, run_id), full=full)

    def content(self, run_id: str, entry: int | str) -> pa.Table:
        """The whole of one step, named by its number, or of a model call or search, by its span id.

        kind (prompt, tool, answer, result, document), name, role, text, score.
        """
        from lusser_collector.analysis.timeline import read_content

        with self._select() as everything:
            return read_content(everything.connection, runs.find(everything, run_id), entry)

    def spans(self, run_id: str) -> pa.Table:
        """Its spans, bounded in size."""
        from lusser_collector.analysis.timeline import read_spans

        with self._select() as everything:
            return read_spans(everything.connection, runs.find(everything, run_id))

    def verdicts(self, run_id: str) -> pa.Table:
        """Its rows of `verdicts`, the one that stands first."""
        with self._select() as everything:
            return runs.verdicts(everything, runs.find(everything, run_id))

    def good_run(self, run_id: str) -> pa.Table:
        """A completed run of the same agent and task, if any, and the first effect that differs.

        run_id, version, verified, total_steps, parts_at (a step), difference (in words).
        """
        with self._select() as everything:
            return good_runs.good_run(everything, runs.find(everything, run_id))

    def judge(
        self,
        run_id: str,
        success: bool,
        *,
        source: Source = "program",
        judged_by: str | None = None,
        note: str | None = None,
    ) -> None:
        """Give a verdict. `run_id` is a whole run or trace id; the run itself may arrive later."""
        with self._connect() as connection:
            verdicts.judge(connection, run_id, success, source, judged_by, note)

    def import_verdicts(
        self,
        path: File,
        *,
        source: Source = "program",
        judged_by: str | None = None,
        day_first: bool | None = None,
    ) -> int:
        """Store all the verdicts of a CSV file, or none, and return how many.

        Its columns are run_id and success, and optionally source, judged_by, judged_at and note.
        """
        # Imported here, so that the commands that only read do not load the importers.
        from lusser_collector.importers.verdicts import read_verdicts

        found = read_verdicts(Path(path), source, judged_by, day_first)
        with self._select() as everything:
            return verdicts.store_file(everything, Path(path), found)

    # How often it works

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

    # Why it fails

    def patterns(self, filter: Filter | None = None, *, limit: int | None = 200) -> pa.Table:
        """Failed and likely failed runs by what went wrong, the costliest first.

        pattern (for `Filter`), kind, tool, argument, title, completions_lost, share (of all that
        were lost), runs, failed, likely_failed, first_seen, last_seen, example_runs, versions
        (version, runs, and their share of its finished runs).
        """
        with self._select(filter) as selection:
            return patterns.patterns(selection, limit)

    def calls(self, filter: Filter | None = None) -> pa.Table:
        """result, calls, share, failed: every tool call, under one of six results."""
        with self._select(filter) as selection:
            return causes.calls(selection)

    def repairs(self, filter: Filter | None = None, *, by: By = ()) -> pa.Table:
        """first_tries, first_try_success, repair_calls, repaired, success_after_repair."""
        with self._select(filter) as selection:
            return causes.repairs(selection, by)

    def tools(self, filter: Filter | None = None, *, limit: int | None = 200) -> pa.Table:
        """Each tool, those that fail most first.

        tool, calls, failed, failure_rate, p50_ms, p95_ms, p99_ms, wrong_argument (the one most
        often invalid), wrong_argument_calls.
        """
        with self._select(filter) as selection:
            return causes.tools(selection, limit)

    def errors(self, filter: Filter | None = None, *, limit: int | None = 200) -> pa.Table:
        """tool, failure, shape, calls, example, example_runs: the commonest first."""
        with self._select(filter) as selection:
            return causes.errors(selection, limit)

    def models(self, filter: Filter | None = None, *, limit: int | None = 200) -> pa.Table:
        """Each model's requests.

        model, calls, failed, cut_off, commonest_error, mean_latency_ms, input_tokens,
        output_tokens, cost_usd, unpriced_calls.
        """
        with self._select(filter) as selection:
            return causes.models(selection, limit)

    def first_failures(self, filter: Filter | None = None, *, limit: int | None = 200) -> pa.Table:
        """Failed runs by their first failed step; `tool` is null for those that have none.

        tool, failure, runs, share, median_step, example_runs.
        """
        with self._select(filter) as selection:
            return causes.first_failures(selection, limit)

    def waste(self, filter: Filter | None = None) -> pa.Table:
        """What failed and looping runs used, beside what all finished runs did.

        kind, runs, calls, input_tokens, output_tokens, cost_usd, unpriced_runs.
        """
        with self._select(filter) as selection:
            return causes.waste(selection)

    def paths(self, filter: Filter | None = None, *, limit: int | None = 200) -> pa.Table:
        """Where runs left their expected tools. A null `tool` is the finding's total.

        finding (never called, extra call, should have done nothing), tool, runs, failed_runs,
        calls, example_runs.
        """
        with self._select(filter) as selection:
            return causes.paths(selection, limit)

    # Whether to believe the flags

    def flags(self, filter: Filter | None = None) -> pa.Table:
        """Each flag, and `any`, as a sign of failure on verified runs.

        flag, runs, failed, precision, low, high, recall, base_rate, reading (in words).
        """
        with self._select(filter) as selection:
            return signals.flags(selection)

    def signals(self, filter: Filter | None = None) -> pa.Table:
        """signal, meaning, seen (in all finished runs), and the figures of `flags`."""
        with self._select(filter) as selection:
            return risk_quality.signals(selection)

    def risk_quality(self, filter: Filter | None = None) -> pa.Table:
        """One row: how well risk finds the failures among the judged runs.

        runs, failed, auroc, low, high, mean_risk, failure_rate, riskiest_failure_rate (of the
        riskiest fifth), result (too few runs, no better than chance, better than chance), reading.
        """
        with self._select(filter) as selection:
            return risk_quality.risk_quality(selection)

    def calibration(self, filter: Filter | None = None) -> pa.Table:
        """confidence_from, confidence_to, steps, mean_confidence, right_share, low, high."""
        with self._select(filter) as selection:
            return signals.calibration(selection)

    def confidence(self, filter: Filter | None = None, *, review_load: float = 0.1) -> pa.Table:
        """How well confidence predicts failed runs, wrong calls, and each source's wrong calls.

        predicts, source, cases, failures, auroc, too_few, and the columns of `thresholds` for
        the one that catches most while flagging no more than `review_load` of the cases.
        """
        with self._select(filter) as selection:
            return signals.confidence(selection, review_load)

    def thresholds(self, filter: Filter | None = None) -> pa.Table:
        """What each threshold would flag among finished runs, and catch among verified ones.

        threshold, flagged, review_load, caught, precision, recall.
        """
        with self._select(filter) as selection:
            return signals.thresholds(selection)

    # What changed

    def compare(self, base: Filter, candidate: Filter) -> pa.Table:
        """One row. It is an error if a side has no finished run.

        result (better, worse, cannot tell), difference, low, high, paired_tasks, tasks_won,
        tasks_lost, more_runs_needed, smallest_visible_drop, cost_change, latency_change. After
        `base_` and `candidate_`: finished, completed, completion_rate, low, high,
        verified_share, cost_per_run_usd, cost_per_completed_usd, p50_ms, p95_ms. Three lists:
        warnings; changed_tasks (task, change, and each side's completed and finished); and
        changes, ranked (kind, name, tool, base_share, candidate_share, beyond_chance,
        example_runs). With an estimate for each side: estimated_result, estimated_difference,
        estimated_low, estimated_high, and each side's estimated_completion.
        """
        with self._connect() as connection:
            return comparison.compare(Selection(connection, base), Selection(connection, candidate))

    def drop(self, filter: Filter | None = None) -> pa.Table:
        """The stretch in which completion fell beyond chance: one row, or none.

        version (null for all of them), since, until (null if it lasts), rate_before,
        rate_during, runs_before, runs_during, changes (as in `compare`).
        """
        with self._select(filter) as selection:
            return drops.drop(selection)

    # Gates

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
    ) -> pa.Table:
        """gate, passed, observed, limit, detail: a row for each gate that applies.

        The cost is a run's mean, and the latency a run's 95th percentile. `strict` fails what
        the runs cannot settle: a "cannot tell", or an interval that reaches below the floor.
        """
        bounds = (min_completion, min_verified, max_flagged, max_cost_usd, max_latency_ms)
        path = None if baseline is None else Path(baseline)
        asked = gates.Gates(
            min_runs, *bounds, path, strict, allow_unfinished, min_estimated_completion
        )
        with self._select(filter) as selection:
            return gates.check(selection, asked)

    def save_baseline(self, path: File, filter: Filter | None = None) -> None:
        """Write each task's counts as JSON, for `check` to hold later runs to."""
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

    def _connect(self) -> AbstractContextManager[Connection]:
        return connect(self._home, url=self._url, token=self._token)

    @contextmanager
    def _select(self, filter: Filter | None = None) -> Iterator[Selection]:
        with self._connect() as connection:
            yield Selection(connection, filter, self._answers)
