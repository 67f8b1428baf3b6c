"""The data types that the collector's packages pass to each other."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Literal

Json = dict[str, Any]
ScoreSource = Literal["program", "user", "person"]  # a user gives feedback; a person reviews

STATUS_ERROR = 2
WARNINGS = b"lusser.warnings"  # a key of a result's metadata; one warning a line
SERVICE = "service.name"
JSON_COLUMNS = ("attributes", "events", "links", "resource", "scope", "extras")  # of a span
PASSING = ("pass", "passed", "success", "succeeded", "correct", "true", "yes")  # labels of scores
FAILING = ("fail", "failed", "failure", "incorrect", "false", "no")
# The SQL for the number of a row of `scores`. A label such as pass or fail counts as 1 or 0.
SCORE_NUMBER = f"""coalesce(
    value, case when lower(label) in {PASSING} then 1 when lower(label) in {FAILING} then 0 end)"""


@dataclass(slots=True)
class Span:
    """A redacted span. Its values are plain JSON. On the way to the store, long ones are packed."""

    trace_id: str
    span_id: str
    parent_span_id: str | None
    name: str
    kind: int
    start_ns: int
    end_ns: int
    status_code: int
    status_message: str | None
    attributes: Json
    events: list[Json] | None
    links: list[Json] | None
    resource: Json
    scope: Json
    extras: Json | None
    call_fingerprint: str | None = None
    result_fingerprint: str | None = None
    size: int = field(default=0, compare=False)  # roughly its bytes with nothing packed


@dataclass(frozen=True, slots=True)
class Verdict:
    """The record only grows, so a verdict is undone by a withdrawal.

    A withdrawal has no `success`, and names its verdict by run, source, judge and time. Whichever
    of the two arrives first, and however often, the verdict stays undone.
    """

    run_id: str  # a trace's id stands for that trace's only run
    success: bool | None
    source: Literal["person", "program"] = "program"
    judged_by: str | None = None
    judged_at: datetime = field(default_factory=lambda: datetime.now(UTC))
    note: str | None = None


@dataclass(frozen=True, slots=True)
class Score:
    """A named measurement. It replaces the earlier ones of its run, step, name and scorer.

    One with no value, label or error says that the scorer has no score, and so withdraws them.
    """

    run_id: str  # a trace's id stands for that trace's only run, or for the run of `span_id`
    name: str
    value: float | bool | str | None  # `otlp.scores.checked` moves text to `label`
    label: str | None = None
    comment: str | None = None
    step: int | None = None
    span_id: str | None = None  # in place of `step`
    source: ScoreSource = "program"
    scored_by: str | None = None
    scored_at: datetime = field(default_factory=lambda: datetime.now(UTC))
    error: str | None = None  # why the scorer failed; this replaces nothing

    @property
    def is_withdrawal(self) -> bool:
        return self.value is None and self.label is None and self.error is None

    def passes(self, mark: float | None = None) -> bool | None:
        """Whether it reads as a success. None if it reads as neither that nor a failure."""
        number = None if isinstance(self.value, str) else self.value
        label = (self.label or "").lower()
        if number is not None and mark is not None:
            return number >= mark
        if label in PASSING or label in FAILING:
            return label in PASSING
        return number >= 0.5 if number is not None and 0 <= number <= 1 else None


@dataclass(frozen=True, slots=True)
class Receipt:
    """What became of a request's spans. Reasons without a rejection are warnings."""

    stored: int = 0
    repeated: int = 0
    rejected: int = 0
    reasons: tuple[str, ...] = ()
    # Of the repeated spans, those that differ from the stored copy:
    replaced: int = 0  # took its place
    outranked: int = 0  # were dropped, because it is later or fuller


@dataclass(frozen=True, slots=True)
class Sender:
    name: str | None
    may_review: bool


OWNER = Sender(name=None, may_review=True)
