"""A run in order, beside the details of the entry that is chosen."""

from collections.abc import Sequence

import streamlit as st

from lusser_collector import History
from lusser_collector.analysis.hints import brief_steps
from lusser_collector.analysis.words import dollars, duration
from lusser_dashboard import url
from lusser_dashboard.calls import step_call
from lusser_dashboard.context import PageContext, Row
from lusser_dashboard.figures import step_in_question
from lusser_dashboard.markup import Content, Html, draw, el
from lusser_dashboard.parts import anchor, blank, clip, count, meter, pill, tone_of
from lusser_dashboard.views import details, raw, risk
from lusser_dashboard.views.content import foldable
from lusser_dashboard.views.neighbours import run_link
from lusser_dashboard.views.windows import stretch, window

_LONG = 12  # entries; a longer timeline scrolls past its end, so that any entry can reach the top
_MOST_MARKS = 40
_MARKS = {"agent": "◆", "model": "✦", "retrieval": "≡"}


def show(context: PageContext, run: Row, answered: list[Row]) -> None:
    entries = context.rows(History.timeline, run["run_id"])
    steps = {row["step"]: row for row in context.rows(brief_steps, run["run_id"])}
    # A step may have arrived between the two answers.
    entries = [entry for entry in entries if entry["kind"] != "step" or entry["step"] in steps]
    entries = [entry for entry in entries if not _is_bare(entry)] or entries
    if not entries:
        draw(blank("This run has nothing to show yet."))
        return
    first = first_wrong(entries, steps)
    run_id, here = run["run_id"], run_link(run["run_id"])
    places = {entry["step"]: at for at, entry in enumerate(entries) if entry["kind"] == "step"}
    suspect = places.get(risk.suspect_step(run))
    labels = {first: "First thing that went wrong"}
    labels[suspect] = f"Suspect step · {labels[first]}" if suspect == first else "Suspect step"
    defaults = (places.get(step_in_question(context, run_id)), suspect, first)
    chosen = _chosen(run_id, entries, places, next((at for at in defaults if at is not None), None))
    longest = max((e["duration_ms"] or 0 for e in entries if e["kind"] != "agent"), default=0)
    drawn = window(
        len(entries),
        chosen,
        lambda at: _entry(
            entries[at], steps.get(entries[at]["step"]), at, labels.get(at), here, longest
        ),
        lambda at: _link(here, entries[at], at),
    )
    left, right = st.columns([11, 9])
    with left:
        # Which entry is chosen is not in this markup, so choosing one does not redraw it.
        pane = el(f"div.timeline.pane.{'long' if len(entries) > _LONG else ''}", drawn)
        kept = f"timeline {stretch(chosen)} {run_id}"
        draw(el("section.card.flush", _flagged(steps, here), pane, data_keep=kept))
    with right:
        entry = entries[chosen]
        shown = details.of(
            entry,
            steps.get(entry["step"]),
            raw.spans_of_call(context, run_id, entry["span_id"], entry["step"]),
            _content(context, run_id, entry),
            [each for each in answered if each["step"] == entry["step"]],
            here,
            label=labels.get(chosen),
        )
        kept = f"details {run_id} {_identity(entry)}"
        draw(el("section.card.details", shown, data_chosen=chosen, data_keep=kept))


def _content(context: PageContext, run_id: str, entry: Row) -> list[Row]:
    if entry["kind"] == "step":
        return context.rows(History.content, run_id, entry["step"])
    if entry["kind"] in ("model", "message", "retrieval") and entry["span_id"]:
        return context.rows(History.content, run_id, entry["span_id"])
    return []


def first_wrong(entries: Sequence[Row], steps: dict[int, Row]) -> int | None:
    """The first flagged step or failed model call; failing those, an agent that crashed."""
    inner = (
        at
        for at, entry in enumerate(entries)
        if (
            steps[entry["step"]]["flags"]
            if entry["kind"] == "step"
            else entry["kind"] == "model" and entry["error"]
        )
    )
    return next(inner, next((at for at, entry in enumerate(entries) if entry["error"]), None))


def _is_bare(entry: Row) -> bool:
    """Whether a model call has nothing to show but its message, as in an imported transcript."""
    facts = ("name", "duration_ms", "input_tokens", "error")
    return entry["kind"] == "model" and all(entry[name] is None for name in facts)


def _link(here: str, entry: Row, at: int) -> str:
    """Rows that arrive move an entry's place, so the link also names its span."""
    if entry["kind"] == "step":
        return f"{here}&step={entry['step']}"
    return f"{here}&entry={at}" + (f"&span={entry['span_id']}" if entry["span_id"] else "")


def _identity(entry: Row) -> str:
    return f"{entry['kind']} {entry['step'] or entry['span_id']}"


def _chosen(
    run_id: str, entries: Sequence[Row], places: dict[int | None, int], default: int | None
) -> int:
    at, span = url.number("entry", -1), url.get("span")
    if of_span := [place for place, it in enumerate(entries) if span and it["span_id"] == span]:
        # Rows arrive above an entry, and never leave.
        return next((place for place in of_span if place >= at), of_span[-1])
    if 0 <= at < len(entries):
        return at
    if (step := url.number("step", 0)) in places:
        return places[step]
    # The entry that a run opened on stays chosen, though a worse one may arrive.
    identities = [f"{run_id} {_identity(entry)}" for entry in entries]
    if not st.session_state["arrived"] and st.session_state.get("opened_on") in identities:
        return identities.index(st.session_state["opened_on"])
    others = (at for at, entry in enumerate(entries) if entry["kind"] in ("model", "agent"))
    at = default if default is not None else next(iter(places.values()), next(others, 0))
    st.session_state["opened_on"] = identities[at]
    return at


def _flagged(steps: dict[int, Row], here: str) -> Content:
    flagged = [step for step in steps.values() if step["flags"]]
    marks = (
        anchor(step["step"], f"{here}&step={step['step']}", f"example.{step_tone(step)}")
        for step in flagged[:_MOST_MARKS]
    )
    more = len(flagged) > _MOST_MARKS and el(
        "span.muted", f"and {len(flagged) - _MOST_MARKS:,} more"
    )
    titles = [
        el("span.took", title)
        for title, name in (("Confidence", "confidence"), ("Time", "latency_ms"))
        if any(step[name] is not None for step in steps.values())
    ]
    label = el("span.muted", "Go to flagged step" if flagged else "No step is flagged")
    return el("div.row.jumps", label, marks, more, el("span.grow"), titles)


def step_tone(step: Row) -> str:
    return "warn" if step["flags"] and step["status"] != "failed" else tone_of(step["status"])


def _entry(
    entry: Row, step: Row | None, at: int, label: str | None, here: str, longest: float
) -> Html:
    indent = f"--depth:{min(entry['depth'] or 0, 8)}"
    if entry["kind"] in ("message", "plan", "gap"):
        return el(
            f"div.entry.talk.{'user' if entry['role'] == 'user' else ''}",
            _talk(entry, _link(here, entry, at)),
            style=indent,
            data_entry=at,
        )
    if step:
        tone, mark = step_tone(step), step["step"]
        title, under = step_call(step), step["error"] or step["result_preview"]
    else:
        tone, mark = "bad" if entry["error"] else "plain", _MARKS[entry["kind"]]
        title = _call_of(entry)
        under = entry["text"] if entry["kind"] == "retrieval" else entry["error"]
    took = step["latency_ms"] if step else entry["duration_ms"]
    is_flagged = bool(step["flags"] if step else entry["error"])
    return el(
        f"a.entry.{entry['kind']}.{tone}.{'flagged' if is_flagged else ''}",
        el("span.mark", mark),
        el(
            "div.grow",
            label and el("span.first" if is_flagged else "span.first.warn", label),
            el("span.line", title),
            (under or is_flagged or (step and step["signals"]))
            and el("span.line.under", step and tags(step), clip(under, 200)),
        ),
        step and step["confidence"] is not None and confidence(step),
        took is not None
        and el(
            "span.took",
            duration(took),
            entry["kind"] != "agent" and meter(took / (longest or 1), "plain"),
        ),
        href=_link(here, entry, at),
        style=indent,
        data_entry=at,
        data_step=entry["step"],
    )


def tags(step: Row) -> Content:
    flags = [
        pill(flag) for flag in step["flags"] or () if flag not in ("failed_step", step["failure"])
    ]
    status = step["status"] != "ok" and pill(step["failure"] or step["status"], step_tone(step))
    return [status, flags, [pill(name, "warn") for name in step["signals"] or ()]]


def confidence(step: Row) -> Html:
    tone, threshold = "warn" if step["low_confidence"] else "good", step["confidence_threshold"]
    return el(
        f"span.took.{'warn' if step['low_confidence'] else ''}",
        f"{step['confidence']:.2f}",
        meter(step["confidence"], tone, threshold),
        title="Confidence"
        + ("" if threshold is None else f", against a threshold of {threshold:g}"),
    )


def _call_of(entry: Row) -> Content:
    used = [
        entry["input_tokens"] is not None
        and f"{count(entry['input_tokens'])} → {count(entry['output_tokens'])} tokens",
        entry["cost_usd"] is not None and dollars(entry["cost_usd"]),
    ]
    name = clip(entry["name"], 100) or "Model call"
    return [
        el("b" if entry["kind"] == "agent" else "span", name),
        [el("span.muted", f" · {each}") for each in used if each],
    ]


def _talk(entry: Row, link: str) -> Content:
    who = {"plan": "Plan", "gap": "Missing span"}.get(entry["kind"]) or clip(entry["role"], 30)
    text = "\n".join(filter(None, (entry["name"], entry["text"])))
    # An imported model call may have no entry of its own, and a long message is cut here.
    has_more = entry["role"] == "assistant" or (entry["kind"] == "message" and text.endswith("…"))
    prompt = has_more and entry["span_id"] and anchor("Prompt →", link)
    return [el("span.who", who, prompt), foldable(text)]
