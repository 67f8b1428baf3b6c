"""`lusser status`."""

from collections.abc import Iterator
from datetime import UTC, datetime

from lusser_cli.output import say
from lusser_collector.analysis.words import counted
from lusser_collector.common.records import Json
from lusser_collector.store.maintenance.limits import age, size
from lusser_collector.store.reading.unread import with_example

Lines = Iterator[tuple[str, str]]

_ADDRESSES = {"http": "OTLP/HTTP", "grpc": "OTLP/gRPC", "dashboard": "Dashboard"}
_LIMITS = {
    "archive_after": ("archive after", age),
    "retention": ("remove after", age),
    "max_size": ("at most", size),
}
_LOSSES = {
    "spans_rejected": ("span", "rejected"),
    "requests_overloaded": ("request", "turned away for load"),
    "requests_refused": ("request", "refused"),
    "requests_failed": ("request", "failed"),
}


def print_status(status: Json) -> None:
    for label, text in (*_running(status), *_stored(status), *_queued(status)):
        say(f"{label:<11}{text}")


def _running(status: Json) -> Lines:
    yield "Home", status["home"] + ("" if status["home_exists"] else " (not made yet)")
    if not (collector := status["collector"]):
        unknown = status["problems"] and not status["history"]
        yield "Collector", "not reached" if unknown else "not running; `lusser serve` starts one"
        return
    home = status["history"]["home"]
    serves = "" if home == status["home"] else f", serving {home}"
    yield "Collector", f"running at {collector['url']} (process {collector['pid']}){serves}"
    for name, url in collector["addresses"].items():
        if url:
            yield _ADDRESSES[name], url
    limits = [
        f"{words} {show(value)}"
        for name, (words, show) in _LIMITS.items()
        if (value := collector["limits"][name]) is not None
    ]
    yield "Limits", ", ".join(limits) or "none; every run is kept"
    yield "Received", f"{counted(collector['counters']['spans_stored'], 'span')} since it started"


def _stored(status: Json) -> Lines:
    if history := status["history"]:
        counts = f"{counted(history['runs'], 'run')}, {counted(history['spans'], 'span')}"
        days = _days(history["first_run_at"], history["last_run_at"])
        yield "Database", f"{counts}{days}, {size(history['bytes'])}"
        if unread := history.get("unread"):
            yield "Unread", with_example(unread)
        yield "Disk", f"{size(status['free_bytes'])} free"
    if archive := status["archive"]:
        days = _days(archive["first_day"], archive["last_day"])
        held = f"{counted(archive['runs'], 'run')}{days}, {size(archive['bytes'])}"
        yield "Archive", f"{held}, in {archive['folder']}"
    if ledger := status["ledger"]:
        yield "Ledger", f"{ledger['place']}, {counted(ledger['waiting'], 'call')} waiting"


def _queued(status: Json) -> Lines:
    queues = {"the spool": status} | status["unsent"]
    queued = [(name, queue["queued_bytes"]) for name, queue in queues.items()]
    yield from [
        ("Queued", f"{size(count)} {'in' if name == 'the spool' else 'for'} {name}")
        for name, count in queued
        if count
    ] or [("Queued", "nothing")]
    for lag in status["forwarding"]:
        state = f"{counted(lag['waiting_spans'], 'span')} waiting, {age(lag['seconds'])} behind"
        sent = f"{lag['sent_spans']:,} sent, {lag['rejected_spans']:,} rejected"
        error = f"; {lag['error']}" if lag["error"] else ""
        state = state if lag["waiting_spans"] else "up to date"
        yield "Forward", f"{lag['target']}: {state}; {sent}{error}"
    dropped = [
        ("Dropped", _loss(name, loss))
        for name, queue in queues.items()
        for loss in queue["dropped"]
    ]
    counters = status["collector"]["counters"] if status["collector"] else {}
    dropped += [
        ("Dropped", f"{counted(counters[name], noun)} {fate} by the collector")
        for name, (noun, fate) in _LOSSES.items()
        if counters.get(name)
    ]
    yield from dropped or [("Dropped", "nothing")]
    for name, queue in queues.items():
        if count := queue["newer_format_bytes"]:
            yield "Unread", f"{size(count)} of {name} is from a newer Lusser. Upgrade to read it."
    if status.get("outdated"):
        yield (
            "Outdated",
            "older runs wait to be derived again; a collector or `lusser rebuild` does it",
        )
    for problem in status["problems"]:
        yield "Problem", problem


def _loss(queue: str, loss: Json) -> str:
    lost = size(loss["bytes"]) if loss["spans"] is None else counted(loss["spans"], "span")
    last = datetime.fromtimestamp(loss["last_at"], UTC)
    return f"{lost} ({queue}), last on {last:%Y-%m-%d %H:%M %Z}: {loss['reason']}"


def _days(first: str | None, last: str | None) -> str:
    return f", {first[:10]} to {last[:10]}" if first and last else ""
