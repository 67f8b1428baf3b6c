"""Verdicts in a CSV file."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path

from lusser_collector.common.records import Verdict
from lusser_collector.errors import BadInput
from lusser_collector.importers.csv_rows import Row, find_header, read_rows
from lusser_collector.importers.files import unpack
from lusser_collector.importers.items import Problem
from lusser_collector.importers.value_parsing import ValueParser, truth


def read_verdicts(
    path: Path, source: str, judged_by: str | None, day_first: bool | None
) -> dict[int, Verdict]:
    """The verdicts by line number, or BadInput. A row whose `success` is empty is skipped."""
    rows = list(_rows(path))
    parser, now = ValueParser(day_first=day_first), datetime.now(UTC)
    for _, row in rows:
        parser.notice_time(row.get("judged_at"))
    verdicts = {}
    for number, (line, row) in enumerate(rows):
        try:
            if (success := truth(row["success"], "success")) is None:
                continue
            ns = parser.time_ns(row.get("judged_at"), "judged_at")
            judged_at = now if ns is None else datetime.fromtimestamp(ns / 1e9, UTC)
            if (word := row.get("source", "").lower() or source) not in ("person", "program"):
                raise BadInput(f"source {word[:60]!r} is not known. Write person or program.")
        except BadInput as error:
            raise BadInput(f"{path}, line {line}: {error} Nothing was stored.") from None
        verdicts[line] = Verdict(
            row["run_id"],
            success,
            "person" if word == "person" else "program",
            row.get("judged_by") or judged_by,
            # The latest verdict stands, so a later row must be later, and none in the future.
            min(judged_at, now - timedelta(microseconds=len(rows) - number)),
            row.get("note") or None,
        )
    return verdicts


def _rows(path: Path) -> Iterator[tuple[int, Row]]:
    with path.open("rb") as file:
        content = unpack(file)
        if not (header := find_header(content, {"run_id", "success"}.issubset)):
            raise BadInput(
                f"{path} has no header with the columns run_id, success. Add one, as CSV."
            )
        for row in read_rows(content, header):
            if isinstance(row, Problem):
                raise BadInput(f"{path}, {row.place}: {row.reason}")
            yield row
