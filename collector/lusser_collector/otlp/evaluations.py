"""OpenTelemetry's evaluation events, read as verdicts.

Only the evaluations that the user names count: a relevance score does not say that a task was done.
"""

from collections.abc import Callable, Iterable, Mapping
from datetime import UTC, datetime, timedelta
from typing import Any

from opentelemetry.proto.logs.v1.logs_pb2 import LogRecord

from lusser.rules import conventions
from lusser_collector.common.records import Verdict
from lusser_collector.dialects.values import finite_float
from lusser_collector.errors import BadInput
from lusser_collector.otlp.decode import EPOCH

PassMarks = Mapping[str, float | None]  # by the evaluation's name

_EVENT = "gen_ai.evaluation.result"
_PASSED = {"pass", "passed", "success", "succeeded", "correct", "true", "yes"}
_FAILED = {"fail", "failed", "failure", "incorrect", "false", "no"}


def pass_marks(settings: Iterable[str]) -> PassMarks:
    """Read `NAME` and `NAME=LOWEST PASSING SCORE`."""
    marks: dict[str, float | None] = {}
    for setting in settings:
        name, has_mark, text = setting.partition("=")
        mark = finite_float(text)
        if not name.strip() or (has_mark and mark is None):
            raise BadInput(f"{setting!r} is not an evaluation. Write it like solved or solved=0.8.")
        marks[name.strip()] = mark
    return marks


def verdict_of(
    record: LogRecord, marks: PassMarks, run_of_response: Callable[[str], str | None]
) -> Verdict | None:
    """None for any other record. Raises `BadInput` for one that should be a verdict but cannot."""
    values = {
        pair.key: getattr(pair.value, kind)
        for pair in record.attributes
        if (kind := pair.value.WhichOneof("value")) not in (None, "array_value", "kvlist_value")
    }
    name = str(values.get("gen_ai.evaluation.name", ""))
    if (record.event_name or values.get("event.name")) != _EVENT or name not in marks:
        return None
    if values.get(conventions.ERROR_TYPE):
        return None  # the evaluator failed, which says nothing of the run
    success = _passed(values, marks[name])
    run_id = values.get(conventions.RUN_ID)
    if not run_id and len(record.trace_id) == 16 and any(record.trace_id):
        run_id = record.trace_id.hex()
    if not run_id and (response_id := values.get(conventions.RESPONSE_ID)):
        run_id = run_of_response(str(response_id))
    if not run_id:
        raise BadInput(f"An evaluation names no run. Give it a trace id or {conventions.RUN_ID}.")
    nanoseconds = record.time_unix_nano or record.observed_time_unix_nano
    at = EPOCH + timedelta(microseconds=nanoseconds // 1000) if nanoseconds else datetime.now(UTC)
    return Verdict(
        run_id=str(run_id),
        success=success,
        source="program",
        judged_by=name,
        judged_at=at,
        note=str(values.get("gen_ai.evaluation.explanation", "")) or None,
    )


def _passed(values: Mapping[str, Any], mark: float | None) -> bool:
    score = finite_float(values.get("gen_ai.evaluation.score.value"))
    label = str(values.get("gen_ai.evaluation.score.label", "")).strip().lower()
    if score is not None and mark is not None:
        return score >= mark
    if label in _PASSED | _FAILED:
        return label in _PASSED
    if score is not None and 0 <= score <= 1:
        return score >= 0.5
    raise BadInput(
        "An evaluation has no pass or fail label and no score from 0 to 1. "
        "Send one, or set a pass mark with `lusser serve --verdict-from NAME=MARK`."
    )
