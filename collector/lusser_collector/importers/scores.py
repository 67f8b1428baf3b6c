"""Scores in a CSV or JSON file."""

import re
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, cast

from lusser_collector.common.records import Json, Score, ScoreSource
from lusser_collector.errors import BadInput
from lusser_collector.importers.csv_rows import find_header, read_rows
from lusser_collector.importers.files import unpack
from lusser_collector.importers.items import Problem, Record
from lusser_collector.importers.json_records import read_records
from lusser_collector.importers.json_values import to_text
from lusser_collector.importers.value_parsing import ValueParser, column_name, is_nothing, label
from lusser_collector.otlp.decode import EPOCH
from lusser_collector.otlp.scores import checked

_NEEDED = {"run_id", "name", "value"}
_NUMBER = re.compile(r"[-+\N{MINUS SIGN}]?[.,]?\d[\d.,]*(?:[eE][-+]?\d+)? ?%?")


def read_scores(
    path: Path, source: str, scored_by: str | None, day_first: bool | None
) -> dict[str, Score]:
    """The scores by their place in the file, or BadInput. A row without a value is skipped."""
    rows, is_csv = _rows(path)
    parser, now = ValueParser(day_first=day_first), datetime.now(UTC)
    for _, row in rows:
        parser.notice_time(row.get("scored_at"))
        parser.notice_number(row.get("value"))
    scores = {}
    for number, (place, row) in enumerate(rows):
        # The latest score counts, so a later row must be later, and none in the future.
        latest = now - timedelta(microseconds=len(rows) - number)
        try:
            if missing := sorted(_NEEDED - row.keys()):
                raise BadInput(f"This record has no {missing[0]}. Add it.")
            ns = parser.time_ns(row.get("scored_at"), "scored_at")
            step: Any = parser.number(row.get("step"), "step")
            score = Score(
                run_id=label(row["run_id"]) or "",
                name=label(row["name"]) or "",
                value=read_value(row["value"], parser) if is_csv else row["value"],
                label=label(row.get("label")),
                comment=to_text(row.get("comment")) or None,
                step=int(step) if step is not None and step.is_integer() else step,
                source=cast(ScoreSource, (label(row.get("source")) or source).lower()),
                scored_by=label(row.get("scored_by")) or scored_by,
                scored_at=min(latest, EPOCH + timedelta(microseconds=ns // 1000)) if ns else latest,
            )
            if not score.is_withdrawal:
                scores[place] = checked(score)
        except BadInput as error:
            raise BadInput(f"{path}, {place}: {error} Nothing was stored.") from None
    return scores


def read_value(text: str, parser: ValueParser | None = None) -> float | bool | str | None:
    """A score as a person types it. Text that is no number, true or false is a label."""
    word = text.strip().lower()
    if word in ("true", "false"):
        return word == "true"
    if _NUMBER.fullmatch(word[:100]) and word.count(".") + word.count(",") < 2:
        return (parser or ValueParser()).number(word, "value")
    return None if is_nothing(word) and word != "none" else text  # "none" is a usual label


def _rows(path: Path) -> tuple[list[tuple[str, Json]], bool]:
    """Each row with its place, and whether the file is CSV, in which every value is text."""
    with path.open("rb") as file:
        content = unpack(file)
        records: Iterable[Record | Problem]
        if header := find_header(content, _NEEDED.issubset):
            found = read_rows(content, header)
            records = (r if isinstance(r, Problem) else Record(f"line {r[0]}", r[1]) for r in found)
        elif content.head_text().lstrip("\ufeff \t\r\n").startswith(("[", "{")):
            records = read_records(content.text(), ())
        else:
            raise BadInput(
                f"{path} has no header with the columns run_id, name, value. Add one, as CSV; "
                "or give JSON objects with those keys."
            )
        rows = []
        for record in records:
            if isinstance(record, Problem):
                raise BadInput(f"{path}, {record.place}: {record.reason}")
            fields = record.value.items() if isinstance(record.value, dict) else ()
            rows.append((record.place, {column_name(name): value for name, value in fields}))
    return rows, header is not None
