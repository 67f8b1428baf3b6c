"""Which runs an evaluator has yet to score, and each run as the evaluator is given it."""

from collections.abc import Sequence
from typing import Any

from lusser_collector.analysis.conditions import FINISHED
from lusser_collector.analysis.selection import Selection
from lusser_collector.dialects.values import parsed
from lusser_collector.errors import BadInput, Denied
from lusser_collector.store.reading.lookups import EVALUATED

MOST_RUNS = 500_000  # listed at a time

# The same for every evaluator, and a larger sample holds a smaller one.
_SAMPLED = "('0x' || md5('sample:' || run_id)[:8])::ubigint < $sample * 4294967296"
_LISTED = "run_id in (select unnest($ids::varchar[]))"
_COLUMNS = """run_id, trace_id, agent, version, task, conversation, principal, environment,
    attributes, input, output, started_at, duration_ms, outcome, reason, model, total_steps,
    input_tokens, output_tokens, cost_usd, flags, signals, expected_tools"""
_PARTS = {
    "steps": f"from steps where {_LISTED} order by step",
    "messages": f"from messages where {_LISTED} order by position",
    # DuckDB applies this form of the condition before it works out which scores are the latest.
    "scores": "from scores where list_contains($ids, run_id) and latest order by name, step",
}


class Record(dict[str, Any]):
    """A row whose columns are also attributes: `run.output` is `run["output"]`."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"There is no {name!r}. Choose from {', '.join(self)}.")
        return self[name]


def unscored(
    selection: Selection, evaluator: str, sample: float, again: bool
) -> tuple[list[str], int]:
    """The runs to score, and how many are scored already.

    The newest come first, but those on which the evaluator failed before come last.
    """
    chosen = f"from runs left join ({EVALUATED}) using (run_id) where {FINISHED} and {_SAMPLED}"
    sql = f"select run_id {chosen}"
    if not again:
        sql += " and is_done is not true"
    sql += " order by is_done is false, started_at desc nulls last, run_id"
    params = {"evaluator": evaluator, "sample": sample}
    found = selection.table(sql if again else f"{sql} limit {MOST_RUNS}", **params)
    done = (
        0 if again else selection.row(f"select count(is_done or null) as n {chosen}", **params)["n"]
    )
    return found["run_id"].to_pylist(), done


def load(everything: Selection, run_ids: Sequence[str]) -> dict[str, Record | BadInput]:
    """The first of these runs, as many as one answer holds. An erased run maps to nothing.

    A run that is too large even alone maps to the error.
    """
    try:
        return _load(everything, list(run_ids))
    except BadInput as error:
        if isinstance(error, Denied):
            raise
        if len(run_ids) == 1:
            return {run_ids[0]: error}
    return load(everything, run_ids[: len(run_ids) // 2])


def _load(everything: Selection, ids: list[str]) -> dict[str, Record | BadInput]:
    runs = {run_id: Record() for run_id in ids}
    for row in everything.rows(f"select {_COLUMNS} from runs where {_LISTED}", ids=ids):
        runs[row["run_id"]].update(row, attributes=parsed(row["attributes"]) or {})
        runs[row["run_id"]].update({part: [] for part in _PARTS})
    for part, sql in _PARTS.items():
        for row in everything.rows(sql, ids=ids):
            if part == "steps":
                row["arguments"] = parsed(row["arguments"])
            if run := runs[row.pop("run_id")]:
                run[part].append(Record(row))
    return dict(runs)
