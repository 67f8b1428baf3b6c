"""Lists of runs, and one run."""

import pyarrow as pa

from lusser.rules.flags import FLAGS
from lusser_collector.analysis.selection import AUDIT_ORDER, UNREVIEWED, Row, Selection
from lusser_collector.analysis.words import counted, shorten
from lusser_collector.errors import BadInput

_ORDER = f"(flagged and {UNREVIEWED}) desc, started_at desc nulls last, run_id"
_STEP_COUNT = "select run_id, total_steps from runs where run_id = $run"
_LISTED = """run_id, agent, version, task, conversation, started_at, duration_ms, outcome,
    left(reason, 200) as reason, verified, verdict_source, false_success, flagged, flags,
    total_steps, flagged_steps, failed_steps, low_confidence_steps, total_latency_ms,
    input_tokens, output_tokens, cost_usd, left(input, 200) as input,
    signals, risk, risk_reasons, suspect_step"""


def page(selection: Selection, limit: int | None, offset: int) -> pa.Table:
    order = AUDIT_ORDER if selection.filter.audit else _ORDER
    if selection.filter.risky:
        order = "risk desc nulls last, started_at desc nulls last, run_id"
    sql = f"select {_LISTED} from runs order by {order} limit $limit offset $offset"
    return _with_why(selection.table(sql, limit=limit, offset=offset))


def count(selection: Selection) -> int:
    return int(selection.row("select count(*) as runs from runs")["runs"])


def find(everything: Selection, name: str) -> str:
    """The id of the run with this id, or else this start of an id, or else this trace."""
    searches = (
        "run_id = $name",
        "starts_with(run_id, $name)",
        "len(list_filter(trace_ids, lambda id: starts_with(id, lower($name)))) > 0",
        "list_contains(trace_ids, '0000000000000000' || lower($name))",  # as Jaeger writes 64 bits
    )
    for condition in searches if name else ():
        sql = f"select run_id from runs where {condition} order by run_id limit 4"
        ids: list[str] = everything.table(sql, name=str(name))["run_id"].to_pylist()
        if len(ids) == 1:
            return ids[0]
        if ids:
            raise BadInput(f"{name!r} fits several runs, such as {', '.join(ids)}. Name one.")
    raise BadInput(f"No run or trace has an id that starts with {name!r}. See `lusser runs`.")


def one(everything: Selection, name: str) -> pa.Table:
    if not (found := _of_run(everything, "from runs where run_id = $run", name)):
        raise BadInput(f"Run {name!r} has just been erased. See `lusser runs`.")
    return _with_why(found)


def steps(everything: Selection, name: str) -> pa.Table:
    """Without their whole results."""
    sql = "select * exclude result from steps where run_id = $run order by step"
    return _of_run(everything, sql, name)


def whole_steps(everything: Selection, name: str) -> pa.Table:
    def between(first: int, last: int) -> pa.Table:
        try:
            return everything.table(sql, run=run_id, first=first, last=last)
        except BadInput:  # One answer cannot hold all these results.
            if first >= last:
                raise
        middle = (first + last) // 2
        return pa.concat_tables([between(first, middle), between(middle + 1, last)])

    [(run_id, count)] = map(dict.values, _of_run(everything, _STEP_COUNT, name).to_pylist())
    sql = "from steps where run_id = $run and step between $first and $last order by step"
    return between(1, count)


def _of_run(everything: Selection, sql: str, name: str) -> pa.Table:
    """A whole id, which is the usual case, needs no search."""
    found = everything.table(sql, run=str(name))
    return found if found.num_rows else everything.table(sql, run=find(everything, name))


def verdicts(everything: Selection, run_id: str) -> pa.Table:
    return everything.table(
        "from verdicts where run_id = $run order by source = 'person' desc, judged_at desc",
        run=run_id,
    )


def _with_why(runs: pa.Table) -> pa.Table:
    return runs.append_column("why", pa.array(map(_why, runs.to_pylist()), pa.string()))


def _why(run: Row) -> str | None:
    """What is wrong with a run, in words; None when nothing is."""
    flags = run["flags"] or ()
    ending = None if run["outcome"] in ("completed", "running") else run["outcome"]
    if run["false_success"]:
        ending = "looked fine but was judged failed"
    if ending and run["reason"]:
        ending += f" ({shorten(run['reason'], 60)})"
    parts = [ending]
    for flag in sorted(FLAGS.values(), key=lambda flag: -flag.priority):
        if flag.name in flags:
            steps = flag.count_column and counted(run[flag.count_column], "step")
            parts.append(flag.summary.format(steps=steps))
    return "; ".join(part for part in parts if part) or None
