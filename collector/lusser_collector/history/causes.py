"""Why runs fail."""

import pyarrow as pa

from lusser_collector.analysis import causes, patterns
from lusser_collector.analysis.filter import Filter
from lusser_collector.history.base import Base, By


class CauseMethods(Base):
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
