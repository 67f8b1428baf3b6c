"""Storing verdicts, from Python or from a file."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal, TypeVar, get_args

from lusser_collector.analysis.hints import Selector
from lusser_collector.analysis.selection import Selection
from lusser_collector.analysis.words import counted
from lusser_collector.client import Connection
from lusser_collector.common.records import Score, Verdict
from lusser_collector.errors import BadInput

Source = Literal["person", "program"]
Given = TypeVar("Given", Verdict, Score)

_BATCH = 10_000


def judge(
    connection: Connection,
    run_id: str,
    success: bool,
    source: Source,
    judged_by: str | None,
    note: str | None,
) -> None:
    if success not in (True, False) or source not in get_args(Source) or not run_id:
        raise BadInput("A verdict needs a run's id, True or False, and person or program.")
    connection.judge([Verdict(str(run_id), bool(success), source, judged_by, note=note)])


def own_verdict(history: Selector, run_id: str, person: str | None) -> Verdict | None:
    """This person's latest verdict on the run with this whole id."""
    sql = """
        select run_id, success, source, judged_by, judged_at, note from verdicts
        where run_id = $run and source = 'person' and judged_by is not distinct from $person
        order by judged_at desc limit 1"""
    with history._select() as everything:
        found = everything.rows(sql, run=run_id, person=person)
    return Verdict(**found[0]) if found else None


def reviewed(history: Selector, run_ids: Sequence[str]) -> list[str]:
    """Those of these runs that a person has judged."""
    sql = """
        select distinct run_id from verdicts
        where source = 'person' and run_id in (select unnest($ids::varchar[]))"""
    with history._select() as everything:
        return [row["run_id"] for row in everything.rows(sql, ids=list(run_ids))]


def withdraw(history: Selector, verdict: Verdict, *replacements: Verdict) -> None:
    """Undo a person's verdict. Any replacement is stored in the same commit."""
    with history._select() as everything:
        everything.connection.judge([replace(verdict, success=None, note=None), *replacements])


def store_file(
    everything: Selection,
    path: Path,
    found: Mapping[str, Given],
    store: Callable[[list[Given]], None],
) -> int:
    """Store all of a file's verdicts or scores, given by place, or none if one names no run."""
    known = _known_ids(everything, [each.run_id for each in found.values()])
    if unknown := [place for place, each in found.items() if each.run_id not in known]:
        raise BadInput(
            f"{path}, {unknown[0]}: no run has the id {found[unknown[0]].run_id!r} "
            f"({counted(len(unknown), 'such row')}). Nothing was stored. Correct or remove them."
        )
    given = list(found.values())
    for start in range(0, len(given), _BATCH):
        store(given[start : start + _BATCH])
    return len(given)


def _known_ids(everything: Selection, ids: list[str]) -> set[str]:
    known: set[str] = set()
    for start in range(0, len(ids), _BATCH):
        found = everything.table(
            """
            with asked as (select distinct unnest($ids::varchar[]) as id)
            select id from asked where id in (select run_id from runs)
            union
            select id from (select unnest(trace_ids) as id from runs) semi join asked using (id)
            group by id having count(*) = 1""",
            ids=ids[start : start + _BATCH],
        )
        known.update(found["id"].to_pylist())
    return known
