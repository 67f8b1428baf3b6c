"""All that is known of one step, model call, search or agent."""

from collections.abc import Sequence

from lusser.rules import conventions
from lusser.rules.flags import FLAGS
from lusser_collector.analysis.words import dollars, duration
from lusser_dashboard import url
from lusser_dashboard.context import Row
from lusser_dashboard.markup import Content, el
from lusser_dashboard.parts import (
    anchor,
    clip,
    count,
    data_fields,
    fields,
    meter,
    moment,
    notice,
    parsed,
    pill,
    spaced,
)
from lusser_dashboard.views import risk
from lusser_dashboard.views.answers import record
from lusser_dashboard.views.content import section, sections


def of(
    entry: Row,
    step: Row | None,
    spans: Sequence[Row],
    content: Sequence[Row],
    answered: Sequence[Row],
    here: str,
    *,
    label: str | None,
) -> Content:
    """`spans` are all those of the entry's call."""
    span = next((span for span in spans if span["span_id"] == entry["span_id"]), {})
    events = [event for each in spans for event in parsed(each["events"]) or []]
    raw = f"{here}&tab=spans&span={(span or next(iter(spans), {})).get('span_id')}"
    raw += f"&step={step['step']}" if step else ""
    tone = "warn" if step and step["status"] != "failed" else "bad"
    return [
        label and el(f"span.first.{tone}", label),
        _step(step, parsed(span.get("attributes")) or {}, events, content, answered, here)
        if step
        else [_other(entry), sections(content)],
        section("Stack", [el("pre", stack) for stack in _stacks(events)]),
        bool(spans)
        and el("p.small", anchor(f"{len(spans)} raw spans →" if spans[1:] else "Raw span →", raw)),
    ]


def _step(
    step: Row,
    attributes: Row,
    events: list[Row],
    content: Sequence[Row],
    answered: Sequence[Row],
    here: str,
) -> Content:
    request = step["approval_id"] or next((each["request"] for each in answered), None)
    facts: dict[str, Content] = {
        "Took": None if step["latency_ms"] is None else duration(step["latency_ms"]),
        "Attempts": step["attempts"] or _why_no_attempt(step, answered),
        "Confidence": _confidence(step),
        "Started": step["started_at"] and moment(step["started_at"]),
        "Corrects": step["repairs"]
        and anchor(f"step {step['repairs']}", f"{here}&step={step['repairs']}"),
        "Request": request and anchor(el("code", request), url.link("approvals", id=request)),
    }
    tags = [name for name in ("replayed", "fallback") if step[name]]
    return [
        el(
            "div.row",
            el("h2", f"Step {step['step']} ", el("code", clip(step["tool"], 200))),
            map(pill, [step["status"], *tags]),
        ),
        step["status"] == "failed"
        and notice(
            "bad", el("b", spaced(step["failure"] or "failed")), el("p.said", step["error"])
        ),
        [
            notice(flag.tone, flag.explanation)
            for name, flag in FLAGS.items()
            if flag.explanation and name in (step["flags"] or ())
        ],
        map(record, answered),
        risk.of_step(step["signals"]),
        fields(facts, "facts"),
        section(
            "Arguments",
            el("p.muted", "Not recorded.")
            if step["arguments"] is None
            else data_fields(parsed(step["arguments"]), step["invalid_arguments"] or ()),
        ),
        sections([row for row in content if row["text"] != step["error"]]),
        section("Guards", _guards(attributes.get(conventions.GUARDS))),
        section("Failed attempts", _attempts(events)),
    ]


def _why_no_attempt(step: Row, answered: Sequence[Row]) -> str:
    if step["replayed"] or any(each["answer"] == "happened" for each in answered):
        return "Ran earlier; not run again"
    if step["status"] == "waiting":
        return "0, it waits"
    # A reader cannot see the ledger's decisions, which may say that an earlier attempt ran.
    return "0 in this step" if step["approval_id"] and not answered else "0, never ran"


def _confidence(step: Row) -> Content:
    if step["confidence"] is None:
        return None
    threshold = step["confidence_threshold"]
    notes = [
        threshold is not None and f"threshold {threshold:.2f}",
        clip(step["confidence_source"], 40),
    ]
    return el(
        "span.share",
        f"{step['confidence']:.2f}",
        meter(step["confidence"], "warn" if step["low_confidence"] else "good", threshold),
        el("span.muted", ", ".join(note for note in notes if note)),
    )


def _other(entry: Row) -> Content:
    facts: dict[str, Content] = {
        "Took": None if entry["duration_ms"] is None else duration(entry["duration_ms"]),
        "Started": entry["started_at"] and moment(entry["started_at"]),
    }
    if entry["kind"] == "model":
        facts |= {
            "Tokens in / out": f"{count(entry['input_tokens'])} / {count(entry['output_tokens'])}",
            "Cost": dollars(entry["cost_usd"]),
            "Finish reason": entry["text"],
        }
    if entry["kind"] == "message" and entry["span_id"]:  # its model call's content follows
        return el("h2", "Model call")
    kind = "Model call" if entry["kind"] == "model" else entry["kind"].title()
    return [
        el("h2", kind, " ", el("code", clip(entry["name"] or entry["role"], 200))),
        entry["error"] and notice("bad", el("p.said", entry["error"])),
        fields(facts, "facts"),
        entry["kind"] != "model" and entry["text"] and el("p.said", entry["text"]),
    ]


def _guards(decisions: object) -> Content:
    if not isinstance(decisions, list):
        return None
    pairs = (str(decision).partition(": ") for decision in decisions)
    return el(
        "ol.guards", (el("li", el("span.muted", guard), " ", said) for guard, _, said in pairs)
    )


def _attempts(events: list[Row]) -> Content:
    failed = [event["attributes"] or {} for event in events if event["name"] == conventions.ATTEMPT]
    names = (conventions.ERROR_TYPE, "exception.message")
    lines = (
        el("li", ": ".join(str(each[name]) for name in names if each.get(name))) for each in failed
    )
    return bool(failed) and el("ol.attempts", lines)


def _stacks(events: list[Row]) -> list[str]:
    stacks = ((event["attributes"] or {}).get("exception.stacktrace") for event in events)
    return list(dict.fromkeys(str(stack) for stack in stacks if stack))
