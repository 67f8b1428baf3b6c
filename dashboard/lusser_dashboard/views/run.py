"""One run: what was asked, what happened, and the reviewer's verdict."""

from urllib.parse import quote

from lusser_collector import History
from lusser_collector.analysis.words import dollars, duration, listed
from lusser_collector.common.rendering import to_json
from lusser_collector.errors import BadInput
from lusser_dashboard import forms, url
from lusser_dashboard.context import PageContext, Row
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
from lusser_dashboard.views import (
    answers,
    beside,
    case,
    neighbours,
    raw,
    risk,
    run_scores,
    timeline,
    verdicts,
)
from lusser_dashboard.views.neighbours import run_link
from lusser_dashboard.views.runs import outcome

_TABS = {
    "timeline": "Timeline",
    "good": "Beside a good run",
    "spans": "Raw spans",
    "case": "Test case",
}
_MOST_TRACE_LINKS = 5


def show(context: PageContext) -> None:
    if not (name := url.get("run")):
        raise BadInput("This link names no run.")
    [run] = context.rows(History.run, name)
    run_id, subject = run["run_id"], forms.subject("run", run=name)
    near, answered = neighbours.find(context, run_id), answers.of_run(context, run_id)
    draw(_title(run, near, subject), _summary(context, run, answered))
    verdicts.show(context, run_id, subject, near.to_review)
    run_scores.show(context, run, subject)
    tab = url.get("tab") or ""
    tab = tab if tab in _TABS else "timeline"
    links = (
        el(
            "a",
            title,
            href=run_link(run_id, tab=key),
            aria_current="page" if key == tab else None,
        )
        for key, title in _TABS.items()
    )
    draw(el("div.tabs", links))
    if tab == "timeline":
        timeline.show(context, run, answered)
    else:
        {"good": beside, "spans": raw, "case": case}[tab].show(context, run)


def _title(run: Row, near: neighbours.Neighbours, subject: str) -> Html:
    def to(href: str | None, label: str, key: str) -> Html:
        return el(
            "a.button" if href else "span.button.off",
            label,
            el("kbd", key),
            href=href,
            data_key=key,
        )

    return el(
        "div.run-title",
        el(
            "div.grow",
            el(
                "p.muted.line",
                anchor("Review", url.link("review"))
                if url.get("queue")
                else anchor("Runs", url.link("runs", *url.LISTING, "page")),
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
        el("div.row", to(near.before, "Previous", "K"), to(near.after, "Next", "J")),
        data_subject=subject,
    )


def _summary(context: PageContext, run: Row, answered: list[Row]) -> Html:
    def runs_of(name: str, value: str | None) -> Content:
        others = dict.fromkeys(url.SCOPE) | {name: value}
        return value and anchor(clip(value, 60), url.link("runs", **others))

    expected, thread = run["expected_tools"], run["conversation"]
    labels = ("agent", "version", "environment", "task")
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
        **{name.title(): runs_of(name, run[name]) for name in labels},
        "Conversation": thread
        and anchor(clip(thread, 60), url.conversation_link(thread, run["run_id"])),
        "For": runs_of("user", run["principal"]),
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
        risk.summary(run),
        answers.listed(answered, run["run_id"]),
        data_keep=f"summary {run['run_id']}",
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
