"""Verdicts from Python and from a CSV file."""

from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Literal

from lusser_collector.access import Connection
from lusser_collector.analysis.selection import Selection
from lusser_collector.analysis.words import counted
from lusser_collector.errors import BadInput
from lusser_collector.records import Verdict

Source = Literal["person", "program"]

_SOURCES: dict[str, Source] = {"person": "person", "program": "program"}
_BATCH = 10_000


def judge(
    connection: Connection,
    run_id: str,
    success: bool,
    source: Source,
    judged_by: str | None,
    note: str | None,
) -> None:
    if success not in (True, False) or source not in _SOURCES or not run_id:
        raise BadInput("A verdict needs a run's id, True or False, and person or program.")
    connection.judge([Verdict(str(run_id), bool(success), source, judged_by, note=note)])


def import_verdicts(
    everything: Selection, path: Path, source: Source, judged_by: str | None, day_first: bool | None
) -> int:
    """Stores all of the file's verdicts, or none. A row whose `success` is empty is skipped."""
    # Here, so that the commands that only read do not wait for the importers to load.
    from lusser_collector.importers.csv_rows import read_table
    from lusser_collector.importers.spelling import Spelling, truth

    rows = list(read_table(path, {"run_id", "success"}))
    spelling, now = Spelling(day_first=day_first), datetime.now(UTC)
    for _, row in rows:
        spelling.notice_time(row.get("judged_at"))
    verdicts: dict[int, Verdict] = {}
    for number, (line, row) in enumerate(rows):
        try:
            if (success := truth(row["success"], "success")) is None:
                continue
            judged_at = _time(spelling.time_ns(row.get("judged_at"), "judged_at")) or now
            verdicts[line] = Verdict(
                row["run_id"],
                success,
                _source(row, source),
                row.get("judged_by") or judged_by,
                # The latest verdict stands, so a later row must be later, and none in the future.
                min(judged_at, now - timedelta(microseconds=len(rows) - number)),
                row.get("note") or None,
            )
        except BadInput as error:
            raise BadInput(f"{path}, line {line}: {error} Nothing was stored.") from None
    known = _known_ids(everything, [verdict.run_id for verdict in verdicts.values()])
    if strangers := [line for line, verdict in verdicts.items() if verdict.run_id not in known]:
        raise BadInput(
            f"{path}, line {strangers[0]}: no run has the id {verdicts[strangers[0]].run_id!r} "
            f"({counted(len(strangers), 'such row')}). Nothing was stored. Correct or remove them."
        )
    given = list(verdicts.values())
    for start in range(0, len(given), _BATCH):
        everything.connection.judge(given[start : start + _BATCH])
    return len(given)


def _source(row: Mapping[str, str], default: Source) -> Source:
    word = row.get("source", "").lower() or default
    if word not in _SOURCES:
        raise BadInput(f"source {word[:60]!r} is not known. Write person or program.")
    return _SOURCES[word]


def _time(ns: int | None) -> datetime | None:
    return None if ns is None else datetime.fromtimestamp(ns / 1e9, UTC)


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
