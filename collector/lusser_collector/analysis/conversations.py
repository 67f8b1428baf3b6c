"""A conversation as one transcript. Each of its runs is a turn.

A turn has its input, its first 50 steps, its output and its scores. The history that a model is
sent again is not repeated. An input or output is cut at 8,000 characters. If the user wrote again
within a run, as in an imported chat, the turn has those messages and their answers too.
"""

import json
from collections.abc import Iterator
from typing import NamedTuple

from lusser_collector.analysis import runs
from lusser_collector.analysis.hints import Selector
from lusser_collector.analysis.selection import Row, Selection, stored_ids
from lusser_collector.errors import BadInput

PAGE = 20  # turns
MOST_STEPS = 50  # of one turn
LABELS = ("agent", "version", "environment", "principal")

_COMPARED = 200  # characters, because a long text is cut differently in each table
_IN_ORDER = """
    select run_id, row_number() over (order by started_at nulls last, run_id) as turn
    from runs where conversation = $id"""
_LISTED = "run_id in (select unnest($ids::varchar[]))"
_TURNS = f"""
    select run_id, {", ".join(LABELS)}, started_at, duration_ms, outcome, flags, total_steps,
        cost_usd, input, output
    from runs where {_LISTED}"""
_STEPS = f"""
    select run_id, step, tool, arguments, status, failure, error, result_preview, flags, signals,
        approval_id
    from steps where {_LISTED} and step <= {MOST_STEPS} order by step"""
_SCORES = f"""
    select run_id, step, name, value, label, kind, comment, source, scored_by, scored_at
    from scores where {_LISTED} and latest order by scored_at, name"""
# The runs in which the user wrote again after the input, as in an imported chat.
_WITH_FOLLOW_UPS = f"""
    select run_id from (from messages where {_LISTED} and role = 'user')
    join (from runs where {_LISTED}) using (run_id) group by run_id
    having max(position)
        > max(position) filter (left(content, {_COMPARED}) = left(input, {_COMPARED}))"""


class Conversation(NamedTuple):
    id: str
    turns: int
    labels: Row  # those that all its turns share
    turn: int | None  # of the run that it was found by


def find(history: Selector, name: str, run_id: str | None = None) -> Conversation:
    """By its id, or else by one of its runs."""
    shared = ", ".join(
        f"if(count(distinct [{it}]) = 1, any_value({it}), null) as {it}" for it in LABELS
    )
    sql = f"""
        select conversation, count(*) as turns, {shared} from runs
        where list_contains($ids, conversation) group by conversation"""
    with history._select() as everything:
        if not (found := everything.rows(sql, ids=stored_ids(name))):
            run = _run(everything, name)
            run_id, found = run["run_id"], everything.rows(sql, ids=[run["conversation"]])
        id, turns = found[0].pop("conversation"), found[0].pop("turns")
        place = f"select min(turn) as turn from ({_IN_ORDER}) where run_id = $run"
        turn = everything.row(place, id=id, run=run_id)["turn"] if run_id else None
    return Conversation(id, turns, {k: v for k, v in found[0].items() if v is not None}, turn)


def _run(everything: Selection, name: str) -> Row:
    try:
        run: Row = runs.one(everything, name).to_pylist()[0]
    except BadInput as error:
        raise BadInput(f"No conversation has the id {name!r}. {error}") from None
    if run["conversation"] is None:
        raise BadInput(
            f"Run {run['run_id']!r} belongs to no conversation. "
            "Give runs a `conversation`, or spans a gen_ai.conversation.id."
        )
    return run


def turns(history: Selector, id: str, offset: int) -> list[Row]:
    """A page of turns, the oldest first. Each has `scores`, and `entries`: messages and steps."""
    with history._select() as everything:
        sql = f"{_IN_ORDER} order by turn limit {PAGE} offset $offset"
        page = everything.rows(sql, id=id, offset=offset)
        if not (ids := [row["run_id"] for row in page]):
            return []
        found = {run["run_id"]: run for run in everything.rows(_TURNS, ids=ids)}
        steps, scores = (everything.rows(sql, ids=ids) for sql in (_STEPS, _SCORES))
        with_follow_ups = everything.table(_WITH_FOLLOW_UPS, ids=ids)["run_id"].to_pylist()

        def whole(run: Row) -> Row:
            own = [_entry(it) for it in steps if it["run_id"] == run["run_id"]]
            entries = [*_said("user", run["input"]), *own, *_said("assistant", run["output"])]
            if run["run_id"] in with_follow_ups:
                entries = [*_from_timeline(everything, run, own)] or entries
            given = [it for it in scores if it["run_id"] == run["run_id"]]
            return run | {"entries": entries, "scores": given}

        return [whole(row | found[row["run_id"]]) for row in page if row["run_id"] in found]


def _entry(step: Row) -> Row:
    return {"role": "tool", **step, "arguments": json.loads(step["arguments"] or "null")}


def _said(role: str, text: str | None) -> list[Row]:
    return [{"role": role, "text": text}] if text else []


def _from_timeline(everything: Selection, run: Row, steps: list[Row]) -> Iterator[Row]:
    """From the input on, since what precedes it repeats earlier turns. Sub-agents are not heard."""
    from lusser_collector.analysis.timeline import read_timeline  # loads every dialect

    rows = read_timeline(everything.connection, run["run_id"]).to_pylist()
    asked = [
        (-row["depth"], at)
        for at, row in enumerate(rows)
        if row["role"] == "user" and row["text"][:_COMPARED] == run["input"][:_COMPARED]
    ]
    start = max(asked)[1] if asked else len(rows)
    by_number = {step["step"]: step for step in steps}
    for row in rows[start:]:
        if row["kind"] == "step" and row["step"] in by_number:
            yield by_number[row["step"]]
        elif row["role"] in ("user", "assistant") and row["depth"] == rows[start]["depth"]:
            yield from _said(row["role"], row["text"])
