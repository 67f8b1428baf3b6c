"""Scores as OpenTelemetry's attributes, which spans, span events and log records all carry."""

from dataclasses import replace
from datetime import UTC, datetime
from typing import Any, cast, get_args

from lusser import redaction
from lusser.errors import UsageError
from lusser.rules import conventions, scores
from lusser_collector.common.records import Json, Score, ScoreSource
from lusser_collector.dialects.values import boolean, count, text
from lusser_collector.errors import BadInput

EVALUATION = "gen_ai.evaluation.result"  # the name of the event

_MAX_ID = 1024


def read_score(given: Json, run_id: str, at: datetime, span_id: str | None = None) -> Score:
    """`run_id` and `span_id` stand where the attributes name no run or span."""
    value, step = given.get(conventions.SCORE_VALUE), given.get(conventions.SCORE_STEP)
    return checked(
        Score(
            run_id=text(given.get(conventions.RUN_ID)) or run_id,
            name=text(given.get(conventions.SCORE_NAME)) or "",
            value=_number(value) if isinstance(value, str) else value,
            label=text(given.get(conventions.SCORE_LABEL)) or None,
            comment=text(given.get(conventions.SCORE_COMMENT)),
            step=count(step) or step,
            span_id=text(given.get(conventions.SCORE_SPAN)) or span_id,
            source=cast(ScoreSource, given.get(conventions.SCORE_SOURCE) or "program"),
            scored_by=text(given.get(conventions.SCORE_BY)),
            scored_at=at,
            error=text(given.get(conventions.ERROR_TYPE)) or None,
        )
    )


def read_evaluation(given: Json, run_id: str, at: datetime, span_id: str | None) -> Score:
    """An event cannot speak for a reviewer, or withdraw a score."""
    score = read_score(given, run_id, at, span_id)
    if score.is_withdrawal:
        raise BadInput(
            f"An evaluation has no result. Give it {conventions.SCORE_VALUE} or "
            f"{conventions.SCORE_LABEL}."
        )
    return replace(score, source="program") if score.source == "person" else score


def _number(value: str) -> Any:
    """Zipkin and CSV make text of every value. Other text is a label."""
    if value.lower() in ("true", "false"):
        return boolean(value)
    try:
        return float(value)
    except ValueError:
        return value or None


def attributes_of(score: Score) -> Json:
    return {conventions.RUN_ID: score.run_id} | scores.score_attributes(
        score.name,
        score.value,
        label=score.label,
        comment=score.comment,
        step=score.step,
        span_id=score.span_id,
        source=score.source,
        scored_by=score.scored_by,
        error=score.error,
    )


def checked(score: Score) -> Score:
    """The score with plain values, and any text given as its value moved to its label."""
    if not isinstance(score.run_id, str) or not 0 < len(score.run_id.strip()) <= _MAX_ID:
        raise BadInput("A score names no run. Give it a run's id, or a trace's.")
    if score.source not in get_args(ScoreSource):
        raise BadInput(f"{score.source!r:.40} is no source. Give program, user or person.")
    # An evaluator that failed says nothing of the run, whatever value it left behind.
    given = (None, None) if score.error else (score.value, score.label)
    try:
        value, label = (None if it is None else scores.checked_value(it) for it in given)
        name, step = scores.checked_name(score.name), scores.checked_step(score.step)
    except UsageError as error:
        raise BadInput(str(error)) from None
    if isinstance(value, str):
        value, label = None, label or value
    span_id = score.span_id.lower()[:_MAX_ID] if score.span_id and not step else None
    return replace(score, name=name, value=value, label=text(label), span_id=span_id)


def redact_score(score: Score) -> Score:
    redactor = redaction.current()
    scored_by = score.scored_by[:_MAX_ID] if score.scored_by else None
    if scored_by and score.source == "person":  # a reviewer's address stays, as on a verdict
        scored_by = redactor.secrets_only().preview(scored_by, _MAX_ID)
    elif scored_by:
        scored_by = redactor.user(scored_by)

    def cleaned(given: str | None, limit: int) -> str | None:
        return redactor.preview(given, limit) if given else None

    return replace(
        score,
        run_id=redactor.identifier(score.run_id),
        name=redactor.preview(score.name, scores.MAX_NAME),
        label=cleaned(score.label, scores.MAX_NAME),
        comment=cleaned(score.comment, scores.MAX_COMMENT),
        error=cleaned(score.error, scores.MAX_COMMENT),
        scored_by=scored_by,
        scored_at=score.scored_at.astimezone(UTC),
    )
