"""One run: what was asked, what happened, and the reviewer's verdict."""

from dataclasses import replace
from functools import partial
from urllib.parse import quote

import streamlit as st

from lusser_collector import History
from lusser_collector.analysis.words import dollars, duration, listed
from lusser_collector.common.rendering import to_json
from lusser_collector.errors import BadInput
from lusser_dashboard import url
from lusser_dashboard.context import PageContext, Row
from lusser_dashboard.controls import act
from lusser_dashboard.markup import Content, Html, draw, el
from lusser_dashboard.parts import (
    anchor,
    clip,
    count,
    fields,
    moment,
    parsed,
    pill,
    sentence,
    task_name,
)
from lusser_dashboard.views import beside, raw, timeline
from lusser_dashboard.views.runs import PAGE, outcome

_TABS = {
    "timeline": ("Timeline", timeline.show),
    "good": ("Beside a good run", beside.show),
    "spans": ("Raw spans", raw.show),
}
_MOST_TRACE_LINKS = 5


def show(context: PageContext) -> None:
    if not (name := url.get("run")):
        raise BadInput("This link names no run.")
    [run] = context.rows(History.run, name)
    before, after = _neighbours(context, run["run_id"])
    draw(_title(run, before, after), _summary(context, run))
    _review(context, run, after)
    tab = url.get("tab") or ""
    tab = tab if tab in _TABS else "timeline"
    links = (
        el(
            "a",
            title,
            href=url.run_link(run["run_id"], tab=key, page=url.get("page")),
            aria_current="page" if key == tab else None,
        )
        for key, (title, _) in _TABS.items()
    )
    draw(el("div.tabs", links))
    _TABS[tab][1](context, run)


def _neighbours(context: PageContext, run_id: str) -> tuple[url.Params | None, url.Params | None]:
    """The runs before and after this one in the list that it was opened from."""
    offset = max(0, url.number("page", 1) - 2) * PAGE
    ids = [
        row["run_id"]
        for row in context.rows(History.runs, url.listing(), limit=3 * PAGE, offset=offset)
    ]

    def place(at: int) -> url.Params | None:
        page = (offset + at) // PAGE + 1
        return {"run": ids[at], "page": page if page > 1 else None} if 0 <= at < len(ids) else None

    here = ids.index(run_id) if run_id in ids else -1
    return place(here - 1), place(here + 1)


def _title(run: Row, before: url.Params | None, after: url.Params | None) -> Html:
    def to(place: url.Params | None, label: str, key: str) -> Html:
        href = place and url.link("run", *url.LISTING, **place)
        return el(
            "a.button" if href else "span.button.off",
            label,
            el("kbd", key),
            href=href or None,
            data_key=key,
        )

    return el(
        "div.run-title",
        el(
            "div.grow",
            el(
                "p.muted.line",
                anchor("Runs", url.link("runs", *url.LISTING, "page")),
                " / ",
                el("code", run["run_id"]),
            ),
            el(
                "div.row",
                el("h1", clip(task_name(run["task"]) or run["agent"] or "Run", 120)),
                outcome(run),
                map(pill, run["flags"] or ()),
            ),
            run["why"] and el("p.why", sentence(run["why"])),
        ),
        el("div.row", to(before, "Previous", "K"), to(after, "Next", "J")),
    )


def _summary(context: PageContext, run: Row) -> Html:
    def runs_of(name: str) -> Content:
        others = dict.fromkeys(url.SCOPE) | {name: run[name]}
        return run[name] and anchor(clip(run[name], 60), url.link("runs", **others))

    expected = run["expected_tools"]
    facts: dict[str, Content] = {
        "Steps": count(run["total_steps"]),
        "Flagged steps": count(run["flagged_steps"]),
        "Time in tools": _known(run["total_latency_ms"], duration(run["total_latency_ms"])),
        "Took": _known(run["duration_ms"], duration(run["duration_ms"])),
        "Tokens in / out": _known(
            run["input_tokens"], f"{count(run['input_tokens'])} / {count(run['output_tokens'])}"
        ),
        "Cost": _known(run["cost_usd"], dollars(run["cost_usd"])),
        "Started": _known(run["started_at"], moment(run["started_at"])),
        **{name.title(): runs_of(name) for name in ("agent", "version", "task", "conversation")},
        "For": run["principal"] and clip(run["principal"], 60),
        "Expected tools": None if expected is None else listed(expected) or "None",
        "Trace": _trace_links(context.settings.trace_url, run),
        "Attributes": _attributes(run) or None,
    }
    said = (
        el(
            "div",
            el("h3", title),
            el("p.said", run[name]) if run[name] else el("p.muted", "Not recorded."),
        )
        for title, name in (("Asked", "input"), ("Answered", "output"))
    )
    return el(
        "section.card.summary",
        fields(facts, "facts"),
        (run["input"] or run["output"]) and el("div.halves", said),
    )


def _attributes(run: Row) -> list[Html]:
    def chip(name: str, text: str) -> Html:
        label = [el("span.muted", clip(name, 40)), clip(text, 60)]
        return anchor(label, url.link("runs", where=f"{name}={text}"), "chip")

    given = parsed(run["attributes"]) or {}
    return [chip(name, it if isinstance(it, str) else to_json(it)) for name, it in given.items()]


def _known(value: object, text: str) -> str | None:
    return None if value is None else text


def _trace_links(template: str | None, run: Row) -> Content:
    if not template:
        return None
    traces = run["trace_ids"][:_MOST_TRACE_LINKS]
    return [
        el(
            "a",
            f"Open trace{f' {place}' if len(traces) > 1 else ''} ↗ ",
            href=template.replace("{trace_id}", quote(trace, safe="")),
            target="_blank",
            rel="noopener noreferrer",
        )
        for place, trace in enumerate(traces, 1)
    ]


def _review(context: PageContext, run: Row, after: url.Params | None) -> None:
    verdicts = context.rows(History.verdicts, run["run_id"])
    standing = (
        el("div.stack.close", map(_verdict, verdicts[:3]))
        if verdicts
        else el("p.muted", "No verdict yet. Did the task get done?")
    )
    if not context.user.may_review:
        draw(el("section.card", standing, el("p.muted.small", "Only a reviewer can judge a run.")))
        return
    # The widgets' keys include the run id, so a click cannot judge a different run.
    key = f"review-{run['run_id']}"
    with (
        st.container(key="card-review"),
        st.form(key, border=False, clear_on_submit=True, enter_to_submit=False),
    ):
        row = st.container(horizontal=True, vertical_alignment="center")
        with row:
            draw(standing)
        row.text_input(
            "Note",
            key=f"{key}-note",
            placeholder="Note (optional)",
            label_visibility="collapsed",
            max_chars=2000,
        )
        for label, success, icon in (("Success", True, "check"), ("Failure", False, "close")):
            row.form_submit_button(
                label,
                key=f"{label.lower()}-{key}",
                icon=f":material/{icon}:",
                shortcut=label[0],
                on_click=act,
                args=(partial(_judge, context, run, success, f"{key}-note", after),),
            )


def _verdict(verdict: Row) -> Html:
    return el(
        "p.small.said",
        el(
            "b.good" if verdict["success"] else "b.bad",
            "Success" if verdict["success"] else "Failure",
        ),
        f", says {clip(verdict['judged_by'], 100) or 'a ' + verdict['source']}",
        verdict["note"] and f": {clip(verdict['note'], 10_000)}",
        verdict["source"] == "person" and el("span.muted", f" · {moment(verdict['judged_at'])}"),
    )


def _judge(
    context: PageContext, run: Row, success: bool, note_key: str, after: url.Params | None
) -> str:
    context.judge(run["run_id"], success, st.session_state[note_key].strip() or None)
    name = clip(task_name(run["task"]) or run["run_id"], 60)
    message = f"Marked {name} as a {'success' if success else 'failure'}."
    # A judged run leaves its place in the list, so the next is the one that followed it before.
    following = after and context.history.run(after["run"])["verdict_source"][0].as_py()
    if not after or following == "person":
        waiting = context.history.runs(replace(url.listing(), unreviewed=True), limit=1)
        after = {"run": waiting["run_id"][0].as_py(), "page": None} if len(waiting) else None
    if not after:
        return f"{message} No run is left to review here."
    url.put(**after, step=None, entry=None, span=None)
    return message
