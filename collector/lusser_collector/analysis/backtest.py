"""What a budget would have done to past runs, found by replaying them through its guard."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import asdict
from types import SimpleNamespace
from typing import Any

import pyarrow as pa

from lusser.budget import Budget, exceeds
from lusser.context.step_history import StepHistory
from lusser.guards.budget import limit_reached
from lusser_collector.analysis.causes import EXAMPLES
from lusser_collector.analysis.selection import FINISHED, Row, Selection
from lusser_collector.analysis.tables import make_table
from lusser_collector.errors import BadInput

_STEPS_AT_ONCE = 200_000

# A prefilter for each limit: a run that fails the condition cannot have reached the limit.
_COULD_REACH = {
    "max_calls": "total_steps > $max_calls",
    "max_retries": "run_id in (select run_id from steps where attempts > 1)",
    "max_same_call": "run_id in (select run_id from steps where same_call > $max_same_call)",
    "max_failures_in_a_row": "flagged",
    "max_denials_in_a_row": "flagged",
    "max_tokens": "coalesce(input_tokens + output_tokens > $max_tokens, total_model_calls > 0)",
    "max_cost_usd": "coalesce(cost_usd >= $max_cost_usd, total_model_calls > 0)",
    "timeout": "duration_ms >= $timeout * 1000",
    "loop": "list_contains(flags, 'loop')",
}


def backtest(selection: Selection, budget: Budget, stop_on_loop: bool) -> pa.Table:
    if not isinstance(budget, Budget):
        raise BadInput(f"{budget!r:.40} is not a budget. Pass one like Budget(max_calls=15).")
    limits = {name: limit for name, limit in asdict(budget).items() if limit is not None}
    rules = [*limits, *["loop"] * stop_on_loop]
    if not rules:
        raise BadInput("There is no rule to test. Give a limit, such as --max-calls 15.")
    suspects = selection.rows(
        f"""
        select run_id, started_at, total_steps, outcome = 'completed' as good from runs
        where {FINISHED} and ({" or ".join(_COULD_REACH[rule] for rule in rules)})
        order by run_id""",
        **limits,
    )
    stops: dict[str, list[Row]] = {"any": []}
    for run, steps, model_calls in _with_their_calls(selection, suspects):
        if stop := Replay(budget, stop_on_loop).stop(run, steps, model_calls):
            stops["any"].append(stop)
            stops.setdefault(stop["rule"], []).append(stop)
    totals = selection.row(f"""
        select count(*) as runs, count(*) filter (outcome = 'completed') as good_runs,
            coalesce(sum(total_steps), 0) as calls
        from runs where {FINISHED}""")
    return make_table(
        [totals | {"rule": rule} | _sum(each) for rule, each in stops.items()],
        rule=str,
        runs=int,
        runs_stopped=int,
        good_runs=int,
        good_runs_lost=int,
        calls=int,
        calls_saved=int,
        tokens_saved=int,
        cost_saved_usd=float,
        lost_runs=list[str],
    )


class Replay:
    """Replaces a live run's state, of which the guard reads budget, memory and time_left."""

    def __init__(self, budget: Budget, stop_on_loop: bool) -> None:
        self.budget, self.memory = budget, StepHistory()
        self._stop_on_loop = stop_on_loop
        self._spent: Counter[str] = Counter()
        self._seconds: float | None = None

    def time_left(self) -> float:
        if self.budget.timeout is None or self._seconds is None:
            return math.inf
        return self.budget.timeout - self._seconds

    def stop(self, run: Row, steps: list[Row], model_calls: list[Row]) -> Row | None:
        ahead = sorted(model_calls, key=lambda call: call["steps_before"], reverse=True)
        previous = {"started_at": run["started_at"], "approval_id": None}
        for step in steps:
            while ahead and ahead[-1]["steps_before"] < step["step"]:
                self._charge_model(ahead.pop())
            self._pass_time(previous, step)
            self._spent["calls"] += 1
            rule, made = self._refusal(step), step["step"] - 1
            self._spent["retries"] += max(0, (step["attempts"] or 0) - 1)
            if not rule and exceeds(self._spent["retries"], self.budget.max_retries):
                rule, made = "max_retries", step["step"]
            if rule:
                return run | {"rule": rule, "calls": len(steps) - made} | _usage(ahead, model_calls)
            if step["status"] != "waiting":
                ended: Any = SimpleNamespace(ok=step["status"] == "ok", failure=step["failure"])
                self.memory.note_streaks(ended)
            previous = step
        return None

    def _refusal(self, step: Row) -> str | None:
        state: Any = self
        if rule := limit_reached(state, self._spent):
            return "unknown price" if rule == "max_cost_usd" and self._spent["unpriced"] else rule
        if exceeds(step["same_call"] or 0, self.budget.max_same_call):
            return "max_same_call"
        return "loop" if self._stop_on_loop and "loop" in step["flags"] else None

    def _charge_model(self, call: Row) -> None:
        free = call["errored"] and not call["tokens"]
        self._spent.update(
            tokens=call["tokens"] or 0,
            cost_usd=call["cost_usd"] or 0,
            unpriced=call["cost_usd"] is None and not free,
        )

    def _pass_time(self, previous: Row, step: Row) -> None:
        if previous["started_at"] and step["started_at"]:
            # Time spent waiting for a person does not count. It lies next to a step with an
            # approval.
            waited = previous["approval_id"] or step["approval_id"]
            gap = 0 if waited else (step["started_at"] - previous["started_at"]).total_seconds()
            self._seconds = (self._seconds or 0) + gap


def _usage(unmade: list[Row], model_calls: list[Row]) -> Row:
    """What the requests after the stop used, or unknown if none of the run's requests has it."""
    return {
        name: sum(call[name] or 0 for call in unmade)
        if any(call[name] is not None for call in model_calls)
        else None
        for name in ("tokens", "cost_usd")
    }


def _sum(stops: list[Row]) -> Row:
    def total(name: str) -> Any:
        known = [stop[name] for stop in stops if stop[name] is not None]
        return sum(known) if known or not stops else None

    lost = [stop["run_id"] for stop in stops if stop["good"]]
    return {
        "runs_stopped": len(stops),
        "good_runs_lost": len(lost),
        "calls_saved": total("calls"),
        "tokens_saved": total("tokens"),
        "cost_saved_usd": total("cost_usd"),
        "lost_runs": lost[:EXAMPLES],
    }


def _with_their_calls(
    selection: Selection, runs: list[Row]
) -> Iterator[tuple[Row, list[Row], list[Row]]]:
    for batch in _batches(runs):
        steps = _by_run(
            selection,
            batch,
            """
            select run_id, step, started_at, status, failure, attempts, same_call, flags,
                approval_id
            from steps where run_id in (select unnest($ids::varchar[])) order by step""",
        )
        model_calls = _by_run(
            selection,
            batch,
            """
            select run_id, steps_before, cost_usd, error is not null as errored,
                coalesce(input_tokens + output_tokens, input_tokens, output_tokens) as tokens
            from model_calls where run_id in (select unnest($ids::varchar[]))""",
        )
        for run in batch:
            yield run, steps[run["run_id"]], model_calls[run["run_id"]]


def _batches(runs: list[Row]) -> Iterator[list[Row]]:
    batch, steps = [], 0
    for run in runs:
        batch.append(run)
        steps += run["total_steps"] + 4  # so that the list of ids stays small too
        if steps >= _STEPS_AT_ONCE or run is runs[-1]:
            yield batch
            batch, steps = [], 0


def _by_run(selection: Selection, runs: list[Row], sql: str) -> dict[str, list[Row]]:
    rows = defaultdict(list)
    # A selection of its own, which neither filters again nor keeps the answer.
    for row in Selection(selection.connection).rows(sql, ids=[run["run_id"] for run in runs]):
        rows[row["run_id"]].append(row)
    return rows
