"""The services, their operations, and the calls between them."""

import threading
import time
from collections import Counter, defaultdict

from lusser_collector.common.pacing import reuse_seconds
from lusser_collector.common.records import Json
from lusser_collector.export.outgoing import ASSESSMENT_SERVICES, spans_for_viewers
from lusser_collector.otlp.tagged import KINDS, service_of
from lusser_collector.store.contents import Query
from lusser_collector.store.reading.assessments import has_assessments
from lusser_collector.store.reading.pages import Page
from lusser_collector.store.reading.span_groups import SpanGroup, calls_between_groups, span_groups

Operation = tuple[str, str]  # a span's name and kind

_CHEAP_SECONDS = 0.5
_MAX_REUSE_SECONDS = 300.0


class Services:
    """Listing them reads every span, so a costly list is reused. Safe in many threads."""

    def __init__(self, query: Query) -> None:
        self._query = query
        self._lock = threading.Lock()
        self._groups: dict[int, tuple[str, Operation]] = {}  # each group's service and operation
        self._stale_at = 0.0

    def operations(self) -> dict[str, list[Operation]]:
        """By service, both in alphabetical order."""
        found = defaultdict(set)
        for service, operation in self._current_groups().values():
            found[service].add(operation)
        for name, service in ASSESSMENT_SERVICES.items():
            if has_assessments(self._query, name):
                found[service].add((name, "internal"))
        return {service: sorted(found[service]) for service in sorted(found)}

    def dependencies(self, since: int, until: int) -> list[Json]:
        services = {group: service for group, (service, _) in self._current_groups().items()}
        calls: Counter[tuple[str, str]] = Counter()
        if len({*services.values()}) > 1:
            for parent, child, count in calls_between_groups(self._query, since, until):
                if parent in services and child in services:
                    calls[services[parent], services[child]] += count
        return [
            {"parent": parent, "child": child, "callCount": count}
            for (parent, child), count in sorted(calls.items())
            if parent != child
        ]

    def _current_groups(self) -> dict[int, tuple[str, Operation]]:
        with self._lock:
            if (began := time.monotonic()) >= self._stale_at:
                self._groups = {
                    group.id: (_service(group), (group.name, KINDS[group.kind] or "unspecified"))
                    for group in span_groups(self._query)
                }
                took = time.monotonic() - began
                reuse = min(reuse_seconds(took, _CHEAP_SECONDS), _MAX_REUSE_SECONDS)
                self._stale_at = began + took + reuse
            return self._groups


def _service(group: SpanGroup) -> str:
    """Whether a span takes its agent's name depends on its attributes, so a sample decides."""
    if not group.sample:
        return str(group.agent)
    [span] = spans_for_viewers(Page([group.sample], agents={group.sample.trace_id: group.agent}))
    return service_of(span)
