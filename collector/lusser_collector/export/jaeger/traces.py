"""Finding traces, and showing them as Jaeger would after `--forward`, with the derived tags."""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain

from lusser.rules.conventions import RUN_ID
from lusser_collector.common.records import Json, Span
from lusser_collector.content.references import MARK
from lusser_collector.dialects.values import text
from lusser_collector.errors import BadInput
from lusser_collector.export.jaeger import tags
from lusser_collector.export.outgoing import (
    ASSESSMENT_SERVICES,
    spans_for_viewers,
    time_in_trace_id,
)
from lusser_collector.otlp.tagged import to_jaeger
from lusser_collector.store.contents import Query
from lusser_collector.store.reading.assessments import newest_assessments
from lusser_collector.store.reading.pages import Page
from lusser_collector.store.reading.trace_search import MAX_CANDIDATES, Search, candidates
from lusser_collector.store.reading.traces import Trace, read_traces

_MAX_SECONDS = 20.0  # Grafana waits 30 s
_MAX_AT_ONCE = 500  # traces
_CUT_LENGTH = 1000  # characters of a value, in a trace that is too large to show whole
_TOO_WIDE = "The search has too many traces to check. Shorten its time range, or name an operation."


@dataclass
class ShownTrace:
    spans: list[Span]
    run_tags: dict[str, Json] = field(default_factory=dict)  # by the id of each span of the run
    warnings: list[str] = field(default_factory=list)

    def to_json(self) -> Json:
        [trace] = to_jaeger(self.spans)
        for span in trace["spans"]:
            span["warnings"] = None
        trace["spans"][0]["warnings"] = trace["warnings"] = self.warnings or None
        references = (it for span in trace["spans"] for it in span["references"])
        for holder in (trace, *trace["spans"], *references):
            holder["traceID"] = holder["traceID"].removeprefix("0" * 16)  # as Jaeger writes 64 bits
        return trace


def get_traces(query: Query, trace_ids: Sequence[str]) -> Iterator[ShownTrace]:
    """Those that exist."""
    missing = dict.fromkeys(trace_ids)
    for trace in read_traces(query, [*missing]):
        del missing[trace.trace_id]
        yield _shown(trace)
    for trace_id in missing:
        at = time_in_trace_id(trace_id)
        spans = chain(*(_assessments(query, name, at, at) for name in ASSESSMENT_SERVICES))
        if span := next((it for it in spans if it.trace_id == trace_id), None):
            yield ShownTrace([span])


def find_traces(query: Query, search: Search) -> Iterator[Json]:
    """The traces that have a matching span, the latest to begin first."""
    deadline, found = time.monotonic() + _MAX_SECONDS, 0
    for shown in _candidates(query, search):
        if _has_match(trace := shown.to_json(), shown.run_tags, search):
            yield trace
            if (found := found + 1) == search.limit:
                return
        elif time.monotonic() > deadline:
            raise BadInput(_TOO_WIDE)


def _candidates(query: Query, search: Search) -> Iterator[ShownTrace]:
    for name, service in ASSESSMENT_SERVICES.items():
        if service == search.service:
            spans = _assessments(query, name, search.since, search.until, search.tags)
            yield from (ShownTrace([span]) for span in spans)
            return
    of_span = {key: value for key, value in search.tags.items() if not tags.is_derived(key)}
    of_run = tags.run_conditions(search.tags)
    seen: set[str] = set()
    at_once = min(search.limit, _MAX_AT_ONCE)
    for trace_ids in candidates(query, replace(search, tags=of_span), of_run):
        waiting = [trace_id for trace_id in trace_ids if trace_id not in seen]
        seen.update(waiting)
        while waiting:
            some, waiting = waiting[:at_once], waiting[at_once:]
            yield from map(_shown, read_traces(query, some))
            at_once = min(2 * at_once, _MAX_AT_ONCE)
        if len(trace_ids) == MAX_CANDIDATES:
            raise BadInput(_TOO_WIDE)


def _assessments(
    query: Query, name: str, since: int, until: int, wanted: Mapping[str, str] | None = None
) -> Iterator[Span]:
    for page in newest_assessments(query, name, since, until, wanted or {}):
        yield from spans_for_viewers(page)


def _has_match(trace: Json, run_tags: Mapping[str, Json], search: Search) -> bool:
    for span in trace["spans"]:
        process, lasted = trace["processes"][span["processID"]], span["duration"] * 1000
        if (
            process["serviceName"] == search.service
            and search.operation in (None, span["operationName"])
            and search.since <= span["startTime"] * 1000 <= search.until
            and (search.min_duration or 0) <= lasted <= (search.max_duration or lasted)
        ):
            own = chain(span["tags"], process["tags"], *(log["fields"] for log in span["logs"]))
            pairs = [(tag["key"], tag["value"]) for tag in own]
            pairs += run_tags.get(span["spanID"], {}).items()
            if all(
                any(key == name and tags.matches(key, value, wanted) for key, value in pairs)
                for name, wanted in search.tags.items()
            ):
                return True
    return False


def _shown(trace: Trace) -> ShownTrace:
    runs = {run["run_id"]: run for run in trace.runs.values()}
    agents = {run_id: run["agent"] for run_id, run in runs.items()}
    agents.setdefault(trace.trace_id, next(iter(agents.values()), None))
    of_runs = {run_id: tags.run_tags(run) for run_id, run in runs.items()}
    shown = ShownTrace([], {span_id: of_runs[run["run_id"]] for span_id, run in trace.runs.items()})
    tops = _top_spans(trace)
    steps = defaultdict(list)
    for step in (step for run in runs.values() for step in run["steps"]):
        steps[step["trace_id"], step["span_id"]].append(step)
    for span in spans_for_viewers(Page(trace.spans, agents=agents)):
        span = _cut(span) if trace.is_abridged else span
        # A trace that was downloaded and imported again has the derived tags of that day.
        kept = {
            key: value
            for key, value in span.attributes.items()
            if key == RUN_ID or not tags.is_derived(key)
        }
        kept |= shown.run_tags[span.span_id] if span.span_id in tops else {}
        kept |= tags.step_tags(steps.get((span.trace_id, span.span_id), []))
        shown.spans.append(replace(span, attributes=kept))
    whole = "`lusser export` gives the whole trace."
    if trace.is_abridged:
        shown.warnings.append(f"Values are cut at {_CUT_LENGTH:,} characters. {whole}")
    if len(trace.spans) < trace.total_spans:
        shown.warnings.append(f"Only the first {len(trace.spans):,} spans are shown. {whole}")
    return shown


def _top_spans(trace: Trace) -> set[str]:
    """For each run, the id of its first span that has no parent in that run."""
    tops: dict[str, str] = {}
    for span in trace.spans:
        run = trace.runs.get(span.span_id)
        if run and trace.runs.get(span.parent_span_id or "") is not run:
            tops.setdefault(run["run_id"], span.span_id)
    return {*tops.values()}


def _cut(span: Span) -> Span:
    def cut(attributes: Json) -> Json:
        return {key: _cut_value(value) for key, value in attributes.items()}

    events: Iterable[Json] = span.events or ()
    return replace(
        span,
        attributes=cut(span.attributes),
        resource=cut(span.resource),
        events=[event | {"attributes": cut(event["attributes"])} for event in events],
    )


def _cut_value(value: object) -> object:
    if value is None or isinstance(value, bool | int | float):
        return value
    whole = text(value) or ""
    start = whole[:_CUT_LENGTH].partition(MARK)[0]
    return whole if start == whole else f"{start}…"
