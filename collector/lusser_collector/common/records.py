"""The data types that the collector's packages pass to each other."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Literal

Json = dict[str, Any]

STATUS_ERROR = 2
WARNINGS = b"lusser.warnings"  # a key of a result's metadata; one warning a line
SERVICE = "service.name"
JSON_COLUMNS = ("attributes", "events", "links", "resource", "scope", "extras")  # of a span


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
class Receipt:
    """What became of a request's spans. Reasons without a rejection are warnings."""

    stored: int = 0
    repeated: int = 0
    rejected: int = 0
    reasons: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Sender:
    name: str | None
    may_review: bool


OWNER = Sender(name=None, may_review=True)
