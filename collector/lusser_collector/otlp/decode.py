"""OTLP protobuf in; redacted spans, verdicts and scores out. Every transport ends here."""

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from operator import attrgetter
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError
from opentelemetry.proto.common.v1.common_pb2 import InstrumentationScope
from opentelemetry.proto.resource.v1.resource_pb2 import Resource

from lusser import redaction
from lusser.rules import conventions
from lusser.util.fingerprints import fingerprint
from lusser_collector.common.records import OWNER, Json, Score, Sender, Span, Verdict
from lusser_collector.content.expanding import Expander
from lusser_collector.content.references import Bodies
from lusser_collector.dialects import ToolCall, describe
from lusser_collector.dialects.values import boolean, text
from lusser_collector.errors import BadInput
from lusser_collector.otlp.attributes import TOO_DEEP, Attributes
from lusser_collector.otlp.scores import EVALUATION, read_evaluation, read_score, redact_score
from lusser_collector.otlp.wire import FlatRequest

EPOCH = datetime.fromtimestamp(0, UTC)
MAX_NAME = 1024
MAX_MESSAGE = 65_536

_NO_TRACE, _NO_SPAN = bytes(16), bytes(8)
_DROPPED = ("dropped_attributes_count", "dropped_events_count", "dropped_links_count")
_EXTRAS = ("flags", *_DROPPED, "trace_state")
_read_extras = attrgetter(*_EXTRAS)
_VERDICT, _SCORE = conventions.VERDICT.encode(), conventions.SCORE.encode()
_EVALUATION = EVALUATION.encode()


@dataclass
class Batch:
    spans: list[Span] = field(default_factory=list)
    verdicts: list[Verdict] = field(default_factory=list)
    scores: list[Score] = field(default_factory=list)
    rejected: Counter[str] = field(default_factory=Counter)  # how many spans, by reason
    bodies: Bodies = field(default_factory=dict)  # the contents that the spans refer to


def decode(payloads: Iterable[bytes], sender: Sender = OWNER, home: Path | None = None) -> Batch:
    """A bad span is counted with its reason; only bytes that are not OTLP at all raise."""
    decoder = _Decoder(sender, home)
    for payload in payloads:
        try:
            decoder.add(FlatRequest.FromString(payload))
        except DecodeError:
            raise BadInput(
                "The body is not an OTLP trace request in protobuf. "
                "Check its Content-Type and Content-Encoding."
            ) from None
    return decoder.batch


def redact_verdict(verdict: Verdict) -> Verdict:
    redactor = redaction.current()
    return replace(
        verdict,
        run_id=redactor.identifier(verdict.run_id),
        # Who judged is the point of the record, so an address stays readable there.
        judged_by=verdict.judged_by
        and redactor.secrets_only().preview(verdict.judged_by, MAX_NAME),
        judged_at=verdict.judged_at.astimezone(UTC),
        note=verdict.note and redactor.preview(verdict.note, MAX_MESSAGE),
    )


class _Decoder:
    def __init__(self, sender: Sender, home: Path | None) -> None:
        self._sender = sender
        self._home = home
        self._redactor = redaction.current()
        self._clean = Attributes(self._redactor)
        self._exact = Attributes(None)
        self.batch = Batch(bodies=self._clean.bodies)
        self._names: dict[bytes, str] = {}
        self._known_extras: dict[tuple[Any, ...], Json | None] = {}

    def add(self, request: Any) -> None:
        for resource_spans in request.resource_spans:
            for scope_spans in resource_spans.scope_spans:
                try:
                    resource = self._pairs(Resource.FromString(resource_spans.resource))
                    scope = self._scope(scope_spans)
                except (DecodeError, BadInput):
                    self.batch.rejected[TOO_DEEP] += len(scope_spans.spans)
                    continue
                for message in scope_spans.spans:
                    try:
                        self._add(message, resource, scope)
                    except DecodeError:
                        self.batch.rejected[TOO_DEEP] += 1
                    except BadInput as fault:
                        self.batch.rejected[str(fault)] += 1

    def _add(self, message: Any, resource: Json, scope: Json) -> None:
        # Protobuf slices a repeated field in half the time that it takes to iterate over one.
        pairs = message.attributes[:]
        if message.name == _VERDICT:
            verdict = self._span(message, pairs, self._exact, {}, {})
            self.batch.verdicts.append(self._verdict(verdict))
            return
        if message.name == _SCORE:
            self.batch.scores.append(self._score(self._span(message, pairs, self._exact, {}, {})))
            return
        span = self._span(message, pairs, self._clean, resource, scope)
        if span.events:
            self._add_evaluations(span, message)
        if self._clean.redacted and self._was_redacted(message, pairs):
            self._fingerprint(span, message, pairs)
        self.batch.spans.append(span)

    def _span(
        self, message: Any, pairs: list[bytes], attributes: Attributes, resource: Json, scope: Json
    ) -> Span:
        trace_id, span_id, parent_id = message.trace_id, message.span_id, message.parent_span_id
        start, end = message.start_time_unix_nano, message.end_time_unix_nano
        if len(trace_id) != 16 or len(span_id) != 8 or trace_id == _NO_TRACE or span_id == _NO_SPAN:
            raise BadInput(
                "the trace id or span id is empty, all zeros or of the wrong length; "
                "send 16 and 8 bytes (32 and 16 hex digits)"
            )
        if len(parent_id) not in (0, 8):
            raise BadInput("the parent span id is not 8 bytes (16 hex digits); correct or omit it")
        if start >= 2**63 or end >= 2**63:
            raise BadInput("a time lies past the year 2262; send nanoseconds since 1970")
        status, events, links = message.status, message.events, message.links
        code, kind, remark = status.code, message.kind, status.message
        return Span(
            trace_id.hex(),
            span_id.hex(),
            parent_id.hex() if parent_id and parent_id != _NO_SPAN else None,
            self._name(message.name),
            kind if 0 <= kind <= 5 else 0,
            start,
            end,
            code if 0 <= code <= 2 else 0,
            self._text(remark, MAX_MESSAGE) if remark else None,
            attributes.read(pairs),
            [self._event(event, attributes) for event in events] if events else None,
            [self._link(link, attributes) for link in links] if links else None,
            resource,
            scope,
            self._extras(message),
            size=message.ByteSize() if events else sum(map(len, pairs)),
        )

    def _text(self, encoded: bytes, limit: int) -> str:
        return self._redactor.preview(encoded.decode(errors="replace"), limit)

    def _name(self, encoded: bytes) -> str:
        if encoded not in self._names:
            self._names[encoded] = self._text(encoded, MAX_NAME)
        return self._names[encoded]

    def _pairs(self, message: Resource | InstrumentationScope) -> Json:
        return self._clean.read([pair.SerializeToString() for pair in message.attributes])

    def _scope(self, scope_spans: Any) -> Json:
        scope = InstrumentationScope.FromString(scope_spans.scope)
        return _present(
            name=self._name(scope.name.encode()),
            version=self._name(scope.version.encode()),
            attributes=self._pairs(scope),
            schema_url=self._name(scope_spans.schema_url),
        )

    def _event(self, event: Any, attributes: Attributes) -> Json:
        return {
            "name": self._name(event.name),
            "time_ns": event.time_unix_nano,
            "attributes": attributes.read(event.attributes),
        } | _present(dropped_attributes_count=event.dropped_attributes_count)

    def _link(self, link: Any, attributes: Attributes) -> Json:
        return {
            "trace_id": link.trace_id[:16].hex(),
            "span_id": link.span_id[:8].hex(),
            "attributes": attributes.read(link.attributes),
        } | _present(
            trace_state=self._name(link.trace_state),
            flags=link.flags,
            dropped_attributes_count=link.dropped_attributes_count,
        )

    def _extras(self, message: Any) -> Json | None:
        if (given := _read_extras(message)) not in self._known_extras:
            values = dict(zip(_EXTRAS, given, strict=True), trace_state=self._name(given[-1]))
            self._known_extras[given] = _present(**values) or None
        return self._known_extras[given]

    def _was_redacted(self, message: Any, pairs: list[bytes]) -> bool:
        untouched = self._clean.redacted.isdisjoint
        return not (untouched(pairs) and all(untouched(it.attributes) for it in message.events))

    def _fingerprint(self, span: Span, message: Any, pairs: list[bytes]) -> None:
        """Calls that differ only in a redacted value are still different calls."""
        if conventions.CALL_FINGERPRINT in span.attributes:
            return
        if not isinstance(describe(span), ToolCall):
            return
        clean = describe(Expander(self.batch.bodies).span(span))
        exact = describe(self._span(message, pairs, self._exact, span.resource, span.scope))
        if isinstance(clean, ToolCall) and isinstance(exact, ToolCall):
            if exact.identity != clean.identity:
                span.call_fingerprint = fingerprint(f"{exact.tool} {exact.identity}", self._home)
            if exact.result != clean.result:
                span.result_fingerprint = fingerprint(exact.result or "", self._home)

    def _verdict(self, span: Span) -> Verdict:
        given = span.attributes
        success = boolean(given.get(conventions.SUCCESS))
        by_person = given.get(conventions.VERDICT_SOURCE) == "person"
        if by_person and boolean(given.get(conventions.VERDICT_WITHDRAWN)):
            success = None
        elif success is None:
            raise BadInput(f"a verdict has no {conventions.SUCCESS}; set it to true or false")
        if by_person and not self._sender.may_review:
            raise BadInput("a person's verdict needs a token with the review right; ask for one")
        claimed = text(given.get(conventions.VERDICT_BY))
        verdict = Verdict(
            run_id=text(given.get(conventions.RUN_ID)) or span.trace_id,
            success=success,
            source="person" if by_person else "program",
            judged_by=(self._sender.name or claimed) if by_person else claimed,
            judged_at=_time(span.start_ns),
            note=text(given.get(conventions.VERDICT_NOTE)),
        )
        return redact_verdict(verdict)

    def _score(self, span: Span) -> Score:
        score = read_score(span.attributes, span.trace_id, _time(span.start_ns))
        if score.source == "person":
            if not self._sender.may_review:
                raise BadInput("a person's score needs a token with the review right; ask for one")
            score = replace(score, scored_by=self._sender.name or score.scored_by)
        return redact_score(score)

    def _add_evaluations(self, span: Span, message: Any) -> None:
        """Some libraries put the evaluation event on the span, and not in the logs."""
        run_id = text(span.attributes.get(conventions.RUN_ID)) or span.trace_id
        for event in (event for event in message.events if event.name == _EVALUATION):
            given = self._exact.read(event.attributes)
            at = _time(event.time_unix_nano or span.end_ns)
            with suppress(BadInput):  # The event stays on its span, which is stored.
                score = read_evaluation(given, run_id, at, span.span_id)
                self.batch.scores.append(redact_score(score))


def _time(nanoseconds: int) -> datetime:
    return EPOCH + timedelta(microseconds=nanoseconds // 1000)


def _present(**values: Any) -> Json:
    return {name: value for name, value in values.items() if value}
