"""The traces that a search by service, span name, duration and tags may find, newest first.

Part of what a viewer sees of a span is worked out in Python. So this SQL finds every trace that
matches and a few that do not, and the caller checks each.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from lusser.rules import conventions
from lusser_collector.common import quick_json
from lusser_collector.common.records import SERVICE, STATUS_ERROR
from lusser_collector.content.splitting import MIN_LENGTH
from lusser_collector.otlp.tagged import ESCAPE, EXACT, KINDS, STATUSES
from lusser_collector.store.contents import Query
from lusser_collector.store.reading.traces import RUNS
from lusser_collector.store.sql import literal

MAX_CANDIDATES = 50_000

_WINDOWS = (2, 50)  # the search looks at this many times `limit` of the newest runs, then at all
_MIN_RUNS = 100
_DURATION_NS = "1000 * greatest(0, end_ns // 1000 - start_ns // 1000)"  # whole microseconds
_FINGERPRINTS = {
    conventions.CALL_FINGERPRINT: "call_fingerprint",
    conventions.RESULT_FINGERPRINT: "result_fingerprint",
}


@dataclass(frozen=True, kw_only=True)
class Search:
    """One span must meet every condition. Times are in nanoseconds, and both ends are included."""

    service: str
    operation: str | None
    since: int
    until: int
    min_duration: int | None
    max_duration: int | None
    tags: Mapping[str, str]
    limit: int


def candidates(query: Query, search: Search, of_run: Sequence[str]) -> Iterator[list[str]]:
    """Trace ids from ever longer windows, each of which includes those before it.

    `of_run` has conditions on the view `runs`, which the span's run must meet.
    """
    of_agent = f"agent = {literal(search.service)}"
    is_agent = len(query(f"select 1 from whole.runs where {of_agent} limit 1", None)) > 0
    for times in _WINDOWS:
        sql = f"""
            select epoch_ns(started_at) from {RUNS}
            where {_all([*of_run, of_agent if is_agent else "true"])}
                and started_at between {_time(search.since)} and {_time(search.until)}
            order by started_at desc limit 1 offset {times * max(search.limit, _MIN_RUNS)}"""
        if not (found := query(sql, None)[0].to_pylist()):
            break
        since = max(found[0], search.since)
        sql = _select(search, of_run, since, is_agent, having=f"began >= {since}")
        yield query(sql, None)[0].to_pylist()
    yield query(_select(search, of_run, search.since, is_agent, having="true"), None)[0].to_pylist()


def _select(search: Search, of_run: Sequence[str], since: int, is_agent: bool, having: str) -> str:
    service = literal(search.service)
    steps = f"whole.steps where coalesce(started_at >= {_time(since)}, true)"
    conditions = [f"start_ns between {since} and {search.until}"]
    if search.operation:
        conditions.append(f"name = {literal(search.operation)}")
    if search.min_duration:
        conditions.append(f"{_DURATION_NS} >= {search.min_duration}")
    if search.max_duration:
        conditions.append(f"{_DURATION_NS} <= {search.max_duration}")
    conditions += [_tag(key, value, steps) for key, value in search.tags.items()]
    own_service = _holds("resource", SERVICE, search.service)
    if search.service == "unknown_service":
        own_service += f" or not contains(resource, {literal(SERVICE)})"
    # An agent's span outside any run, such as its creation, has the agent in its name.
    conditions.append(
        f"agent = {service} or {own_service} or agent is null and contains(name, {service})"
    )
    if not is_agent:  # Its tool calls are shown under their agents' names.
        conditions.append(f"(trace_id, span_id) not in (select (trace_id, span_id) from {steps})")
    return f"""
        with chosen as (
            select unnest(trace_ids) as id, trace_id as first, agent, started_at from {RUNS}
            where {_all(of_run)} and coalesce(started_at <= {_time(search.until)}, true)
                and coalesce(started_at is null or last_span_at >= {_time(since)}, true)
        )
        select trace_id,
            least(min(start_ns), min(epoch_ns(started_at)) filter (id = first)) as began
        from whole.packed_spans {"" if of_run else "left"} join chosen on trace_id = id
        where {_all(conditions)}
        group by trace_id having {having} order by began desc, trace_id limit {MAX_CANDIDATES}"""


def _tag(key: str, value: str, steps: str) -> str:
    """The condition for a span whose attributes, resource or events may give this tag."""
    match key:
        case "error" if value == "true":
            failed = f"select span_id from {steps} and status = 'failed'"
            return f"status_code = {STATUS_ERROR} or span_id in ({failed})"
        case "otel.status_code" if value in STATUSES:
            is_error = STATUSES.index(value) == STATUS_ERROR
            return _tag("error", "true", steps) if is_error else "status_code = 1"
        case "otel.status_description":
            failed = f"select span_id from {steps} and status = 'failed'"
            return f"status_message = {literal(value)} or span_id in ({failed})"
        case "span.kind":
            return f"kind = {KINDS.index(value)}" if value in KINDS else "false"
        case "otel.scope.name" | "otel.scope.version":
            return _holds("scope", key.rpartition(".")[2], value)
        case "event":
            return f"{_holds('events', 'name', value)} or {_holds('attributes', key, value)}"
        case conventions.LOW_CONFIDENCE if value == "true":
            return f"span_id in (select span_id from {steps} and low_confidence)"
        case conventions.LOW_CONFIDENCE:
            unflagged = f"contains(attributes, {literal(conventions.CONFIDENCE)})"
            return f"{unflagged} or {_holds('attributes', key, value)}"
        case conventions.CALL_FINGERPRINT | conventions.RESULT_FINGERPRINT:
            return f"{_FINGERPRINTS[key]} = {literal(value)} or {_holds('attributes', key, value)}"
        case "lusser.sender.service":
            return "true" if value == "unknown_service" else _holds("resource", SERVICE, value)
    if key == EXACT:
        return "true"
    key = key.removeprefix(ESCAPE)
    return " or ".join(
        _holds(column, key, value) for column in ("attributes", "events", "resource")
    )


def _holds(column: str, key: str, value: str) -> str:
    """A search in the column's compact JSON, which is several times as fast as parsing it."""
    name = quick_json.dumps(key).decode()[1:] + ":"
    texts = {quick_json.dumps(value).decode(), value}  # as a string, and as any other value
    with suppress(ValueError):
        texts.add(quick_json.dumps(float(value)).decode().removesuffix(".0"))
    if len(value) >= MIN_LENGTH or not value:  # a long value is stored elsewhere
        texts = {'""'} if not value else {""}
    found = [f"contains({column}, {literal(name + text)})" for text in sorted(texts)]
    # A very long column is stored elsewhere as a whole, and leaves a string in its place.
    return " or ".join([*found, f"""starts_with({column}, '"')"""])


def _time(nanoseconds: int) -> str:
    return f"make_timestamptz({nanoseconds // 1000})"


def _all(conditions: Sequence[str]) -> str:
    return " and ".join(f"({condition})" for condition in conditions) or "true"
