"""A conversation as one transcript across its runs."""

from lusser_collector.analysis import conversations
from lusser_collector.analysis.conversations import MOST_STEPS, PAGE, Conversation
from lusser_collector.analysis.words import counted, dollars, score_value
from lusser_collector.errors import BadInput
from lusser_dashboard import url
from lusser_dashboard.calls import call
from lusser_dashboard.context import PageContext, Row
from lusser_dashboard.controls import page_links
from lusser_dashboard.markup import Content, Html, draw, el
from lusser_dashboard.parts import anchor, clip, fields, moment, pill
from lusser_dashboard.views.content import foldable
from lusser_dashboard.views.timeline import step_tone, tags

_TITLES = {"agent": "Agent", "version": "Version", "environment": "Environment", "principal": "For"}
_MOST_SCORES = 10  # of one turn


def show(context: PageContext) -> None:
    if not (name := url.get("id")):
        raise BadInput("This link names no conversation.")
    found = context.ask(conversations.find, name, url.get("run"))
    page, last = url.page(found.turns, PAGE)
    if found.turn and not url.get("page"):
        page = (found.turn - 1) // PAGE + 1
    turns = context.ask(conversations.turns, found.id, (page - 1) * PAGE)
    pager = last > 1 and el("div.row", page_links(page, last, "conversation", "id", "run"))
    draw(
        el(
            "div.stack.conversation",
            _title(found),
            pager,
            (_turn(turn, found) for turn in turns),
            pager,
            data_keep=f"conversation {page} {found.id}",
        )
    )


def _title(found: Conversation) -> Html:
    listed = url.link("runs", **dict.fromkeys(url.SCOPE) | {"conversation": found.id})
    facts: dict[str, Content] = {"Turns": anchor(f"{found.turns:,}", listed)}
    facts |= {_TITLES[name]: clip(value, 60) for name, value in found.labels.items()}
    return el("div.stack", el("h1", "Conversation ", clip(found.id, 120)), fields(facts, "facts"))


def _turn(turn: Row, found: Conversation) -> Html:
    link = url.link("run", run=turn["run_id"])
    about = [
        turn["started_at"] and moment(turn["started_at"]),
        *(clip(turn[name], 60) for name in _TITLES if name not in found.labels),
        None if turn["cost_usd"] is None else dollars(turn["cost_usd"]),
    ]
    more = turn["total_steps"] - MOST_STEPS
    return el(
        "section.card.flush.turn",
        el(
            "div.row",
            el("b", f"Turn {turn['turn']:,}"),
            pill(turn["outcome"]),
            el("span.muted.small.grow", " · ".join(filter(None, about))),
            anchor("Open the run →", link),
        ),
        [_entry(entry, link) for entry in turn["entries"]]
        or el("p.muted.row", "Nothing that was said is recorded."),
        more > 0 and anchor(f"{counted(more, 'more step')} in the run", link, "more"),
        [_score(score) for score in turn["scores"][:_MOST_SCORES]],
        aria_current="true" if turn["turn"] == found.turn else None,
    )


def _entry(entry: Row, link: str) -> Html:
    if entry["role"] != "tool":
        said = [el("span.who", entry["role"]), foldable(entry["text"])]
        return el(f"div.talk.{'user' if entry['role'] == 'user' else ''}", said)
    return el(
        f"a.entry.step.{step_tone(entry)}.{'flagged' if entry['flags'] else ''}",
        el("span.mark", entry["step"]),
        el(
            "div.grow",
            el("span.line", call(entry["tool"], entry["arguments"])),
            el(
                "span.line.under", tags(entry), clip(entry["error"] or entry["result_preview"], 200)
            ),
        ),
        href=f"{link}&step={entry['step']}",
    )


def _score(score: Row) -> Html:
    value = [el("span.muted", clip(score["name"], 60)), el("b", clip(score_value(score), 80))]
    step = score["step"] and f"on step {score['step']} "
    return el("p.row.small", el("span.chip", value), step, clip(score["comment"], 300))
