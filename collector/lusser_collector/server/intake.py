"""One OTLP request, from its bytes to its answer. Every transport shares this."""

import threading
from collections import Counter
from collections.abc import Callable
from functools import cache
from typing import TypeVar

from google.protobuf.message import DecodeError, Message
from opentelemetry.proto.collector.logs.v1 import logs_service_pb2 as logs
from opentelemetry.proto.collector.metrics.v1 import metrics_service_pb2 as metrics
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as traces

from lusser import redaction
from lusser.rules import conventions
from lusser_collector.common.records import Receipt, Sender
from lusser_collector.errors import BadInput
from lusser_collector.otlp.agent_logs import SOURCE, AgentLogs, Prompt
from lusser_collector.otlp.evaluations import score_of, verdict_of
from lusser_collector.otlp.from_json import load, parse_into
from lusser_collector.store.store import Store

_Request = TypeVar("_Request", bound=Message)
Export = Callable[[bytes, bool, Sender], Message]  # the body, whether it is JSON, and who sent it

_COUNTERS = (
    "spans_stored",
    "spans_repeated",
    "spans_rejected",
    "evaluations_kept",
    "logs_not_kept",
    "metrics_not_kept",
    "requests_overloaded",
    "requests_refused",
    "requests_failed",
)
_EMPTY_BYTES = 64  # an empty JSON request is never longer than this
_NO_SPANS = "the request has no resourceSpans, so nothing was kept; send OTLP/JSON"
_RUN_OF_RESPONSE = f"""
    select distinct run_id from model_calls join spans using (trace_id, span_id)
    where (spans.attributes->>'{conventions.RESPONSE_ID}') = ? limit 2
"""
_PROMPTS = f"""
    select epoch_ns(started_at) as at_ns, trace_id from runs
    where conversation = ? and (attributes->>'source') = '{SOURCE}'
"""


class Counters:
    """What has happened since the collector started."""

    def __init__(self) -> None:
        self._counts = Counter(dict.fromkeys(_COUNTERS, 0))
        self._lock = threading.Lock()

    def add(self, **counts: int) -> None:
        with self._lock:
            self._counts.update(counts)

    def read(self) -> dict[str, int]:
        with self._lock:
            return dict(self._counts)


class Intake:
    """Its methods block until what they accept is committed, and are safe in many threads."""

    def __init__(self, store: Store, counters: Counters) -> None:
        self._store = store
        self._counters = counters

    def spans(self, payload: bytes, sender: Sender) -> Receipt:
        receipt = self._store.ingest([payload], sender=sender)
        self._count(receipt)
        return receipt

    def drain_spool(self) -> None:
        self._store.drain_spool(self._count)

    def _count(self, receipt: Receipt) -> None:
        self._counters.add(
            spans_stored=receipt.stored,
            spans_repeated=receipt.repeated,
            spans_rejected=receipt.rejected,
        )

    def traces(self, body: bytes, is_json: bool, sender: Sender) -> Message:
        response = traces.ExportTraceServiceResponse()
        if is_json:
            request = self._parse(traces.ExportTraceServiceRequest(), body, True)
            if not request.resource_spans and len(body) > _EMPTY_BYTES:  # unknown keys are no error
                response.partial_success.error_message = _NO_SPANS
            body = request.SerializeToString()
        receipt = self.spans(body, sender)
        if receipt.rejected or receipt.reasons:  # reasons without a rejection are warnings
            response.partial_success.rejected_spans = receipt.rejected
            response.partial_success.error_message = ". ".join(receipt.reasons)
        return response

    def logs(self, body: bytes, is_json: bool, sender: Sender) -> Message:
        request = self._parse(logs.ExportLogsServiceRequest(), body, is_json)
        scopes = [scope for resource in request.resource_logs for scope in resource.scope_logs]
        response = logs.ExportLogsServiceResponse()
        scores, run_of_response = [], cache(self._run_of_response)
        for record in (record for scope in scopes for record in scope.log_records):
            try:
                if score := score_of(record, run_of_response):
                    scores.append(score)
                    verdict_of(score, self._store.pass_marks)  # to tell the sender if it is none
            except BadInput as error:
                response.partial_success.rejected_log_records += 1
                response.partial_success.error_message = str(error)
        if scores:
            self._store.score(scores)
        spans, events = AgentLogs(self._prompts).convert(request)
        if events and (receipt := self.spans(spans.SerializeToString(), sender)).rejected:
            response.partial_success.rejected_log_records += receipt.rejected
            response.partial_success.error_message = ". ".join(receipt.reasons)
        total = sum(len(scope.log_records) for scope in scopes) - events
        self._counters.add(evaluations_kept=len(scores), logs_not_kept=total - len(scores))
        return response

    def metrics(self, body: bytes, is_json: bool, sender: Sender) -> Message:
        request = self._parse(metrics.ExportMetricsServiceRequest(), body, is_json)
        scopes = (scope for each in request.resource_metrics for scope in each.scope_metrics)
        self._counters.add(metrics_not_kept=sum(len(scope.metrics) for scope in scopes))
        return metrics.ExportMetricsServiceResponse()

    def _parse(self, request: _Request, body: bytes, is_json: bool) -> _Request:
        try:
            if not is_json:
                request.ParseFromString(body)
            elif body:
                parse_into(request, load(body))
        except (DecodeError, ValueError, RecursionError) as error:
            raise BadInput(f"The body is not OTLP ({error}). Check Content-Type.") from None
        return request

    def _prompts(self, session: str) -> list[Prompt]:
        found = self._store.query(_PROMPTS, [redaction.current().identifier(session)])
        return [(row["at_ns"] or 0, row["trace_id"]) for row in found.to_pylist()]

    def _run_of_response(self, response_id: str) -> str | None:
        runs = self._store.query(_RUN_OF_RESPONSE, [response_id])["run_id"].to_pylist()
        return str(runs[0]) if len(runs) == 1 else None
