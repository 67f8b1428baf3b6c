"""OpenTelemetry's evaluation events as scores, and the scores that the user names as verdicts.

Only named scores count as verdicts: a relevance score does not say that a task was done.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from opentelemetry.proto.logs.v1.logs_pb2 import LogRecord

from lusser.rules import conventions
from lusser_collector.common.records import Score, Verdict
from lusser_collector.dialects.values import finite_float
from lusser_collector.errors import BadInput
from lusser_collector.otlp.decode import EPOCH
from lusser_collector.otlp.scores import EVALUATION, read_evaluation

PassMarks = Mapping[str, float | None]  # by the score's name

_NAME = "gen_ai.evaluation.name"
_PLAIN = ("string_value", "bool_value", "int_value", "double_value")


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


def score_of(record: LogRecord, run_of_response: Callable[[str], str | None]) -> Score | None:
    """None for any other record. Raises `BadInput` for an evaluation that cannot be a score."""
    values = {
        pair.key: getattr(pair.value, kind)
        for pair in record.attributes
        if (kind := pair.value.WhichOneof("value")) in _PLAIN
    }
    # Before version 1.35, opentelemetry-proto drops the event's name, so its attributes must tell.
    guess = EVALUATION if _NAME in values else ""
    if EVALUATION not in (getattr(record, "event_name", guess), values.get("event.name")):
        return None
    run_id = values.get(conventions.RUN_ID)
    if not run_id and len(record.trace_id) == 16 and any(record.trace_id):
        run_id = record.trace_id.hex()
    if not run_id and (response_id := values.get(conventions.RESPONSE_ID)):
        run_id = run_of_response(str(response_id))
    if not run_id:
        raise BadInput(f"An evaluation names no run. Give it a trace id or {conventions.RUN_ID}.")
    nanoseconds = record.time_unix_nano or record.observed_time_unix_nano
    at = EPOCH + timedelta(microseconds=nanoseconds // 1000) if nanoseconds else datetime.now(UTC)
    span_id = record.span_id.hex() if any(record.span_id) else None
    return read_evaluation(values, str(run_id), at, span_id)


def verdict_of(score: Score, marks: PassMarks) -> Verdict | None:
    """None for any other score. Raises `BadInput` for one that should be a verdict but cannot."""
    if score.name not in marks or score.step or (score.value is None and score.label is None):
        return None
    if (success := score.passes(marks[score.name])) is None:
        raise BadInput(
            "An evaluation has no pass or fail label and no score from 0 to 1. "
            "Send one, or set a pass mark with `lusser serve --verdict-from NAME=MARK`."
        )
    return Verdict(score.run_id, success, "program", score.name, score.scored_at, score.comment)


def verdicts_of(scores: Iterable[Score], marks: PassMarks) -> Iterator[Verdict]:
    for score in scores:
        with suppress(BadInput):  # It is still a score.
            if verdict := verdict_of(score, marks):
                yield verdict
