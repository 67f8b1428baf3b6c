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

        A likely failed run is unjudged, and has a risk of 0.5 or more. `completions_lost` counts 1
        for a failed run, and the risk for a likely failed one. Runs move between patterns as risk
        learns. A run is in the first of these patterns that fits it:

        - `tool_error:TOOL`: An error from the tool explains the failure best.
        - `stopped`, `abandoned`, `exception`: The run met a hard stop, never ended, or raised.
        - `missing_effect:TOOL`: The run lacks a change that runs with similar requests made.
        - `extra_effect:TOOL`: The run made a change that those runs did not.
        - `differing_argument:TOOL:ARGUMENT`: The run made the same change with another value.
        - `gave_up`: The agent apologised, or handed over to a person.
        - A signal's name: The run has that signal.
        - `unexplained`: None of these fits.
        """
        with self._select(filter) as selection:
            return patterns.patterns(selection, limit)

    def calls(self, filter: Filter | None = None) -> pa.Table:
        """result, calls, share, failed: every tool call, under one of six results.

        A call gets the first result that fits: loop, wrong tool, success, invalid arguments,
        timeout or exception, other. A wrong tool can run without an error, so the share of success
        can be below step success.
        """
        with self._select(filter) as selection:
            return causes.calls(selection)

    def repairs(self, filter: Filter | None = None, *, by: By = ()) -> pa.Table:
        """first_tries, first_try_success, repair_calls, repaired, success_after_repair.

        A repair is a call that says it is one, or else the next call of a tool after its failure.
        Groups of time use the start of the call's run.
        """
        with self._select(filter) as selection:
            return causes.repairs(selection, by)

    def tools(self, filter: Filter | None = None, *, limit: int | None = 200) -> pa.Table:
        """Each tool, those that fail most first.

        tool, calls, failed, failure_rate, p50_ms, p95_ms, p99_ms, wrong_argument (the one most
        often invalid), wrong_argument_calls.

        The latencies are those of the calls that ran.
        """
        with self._select(filter) as selection:
            return causes.tools(selection, limit)

    def errors(self, filter: Filter | None = None, *, limit: int | None = 200) -> pa.Table:
        """tool, failure, shape, calls, example, example_runs: the commonest first.

        A message's shape is its first line, with `#` for each quoted value and each word with a
        digit.
        """
        with self._select(filter) as selection:
            return causes.errors(selection, limit)

    def models(self, filter: Filter | None = None, *, limit: int | None = 200) -> pa.Table:
        """Each model's requests.

        model, calls, failed, cut_off, commonest_error, mean_latency_ms, input_tokens,
        output_tokens, cost_usd, unpriced_calls.

        `cut_off` counts the answers that ended at the token limit.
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

        An extra call is to an unknown tool, or to an unexpected one that is more than a look-up or
        a hand-off. A run should have done nothing if it acted when no tool, or only look-ups, were
        expected.
        """
        with self._select(filter) as selection:
            return causes.paths(selection, limit)
