"""A model call's prompt, tools and answer, a step's result, and the documents of a search."""

from collections.abc import Sequence

import streamlit as st

from lusser_collector.analysis.words import counted
from lusser_dashboard import url
from lusser_dashboard.context import Row
from lusser_dashboard.markup import Content, el
from lusser_dashboard.parts import anchor, as_text, clip, notice, parsed

_FOLDED_PAST = 400
# Characters of one entry's content: at first, and when the reader asks for all of it.
_SHOWN_AT_FIRST = 50_000
_MOST_SHOWN = 4_000_000  # a browser is slow to draw more


def sections(rows: Sequence[Row]) -> Content:
    length, is_whole = sum(len(row["text"] or "") for row in rows), bool(url.get("whole"))
    rows = _fitted(rows, _MOST_SHOWN if is_whole else _SHOWN_AT_FIRST)
    prompt, tools, answer, results, documents = (
        [row for row in rows if row["kind"] == kind]
        for kind in ("prompt", "tool", "answer", "result", "document")
    )
    return [
        any(row["is_cut"] for row in rows) and _cut_notice(length, is_whole),
        section("Prompt", _prompt(prompt)),
        section("Answer", [_message(row, folded=False) for row in answer]),
        section("Tools", [_tool(row) for row in tools]),
        section("Result", [el("pre", _laid_out(row["text"])) for row in results]),
        section("Documents", [_document(at, row) for at, row in enumerate(documents, 1)]),
    ]


def section(title: str, content: Content) -> Content:
    return bool(content) and el("div", el("h3", title), content)


def foldable(text: str) -> Content:
    if len(text) <= _FOLDED_PAST:
        return el("p", text)
    start = el("summary", el("span", text[: _FOLDED_PAST // 2], "… "), el("i", "Show all"))
    return el("details", start, el("p", text))


def _cut_notice(length: int, is_whole: bool) -> Content:
    if is_whole:
        return notice("info", "This is too long for a page. `lusser show --full` has all of it.")
    whole = anchor(f"Show all {length:,} characters", url.link("run", *st.query_params, whole=True))
    return notice("info", "Long texts are cut. ", whole)


def _fitted(rows: Sequence[Row], room: int) -> list[Row]:
    """The last rows get the room first, since the answer and the latest messages matter most."""
    fitted = []
    for row in reversed(rows):
        text, most = row["text"] or "", max(room, _FOLDED_PAST)
        fitted.append(row | {"text": clip(text, most), "is_cut": len(text) > most})
        room -= len(text)
    return fitted[::-1]


def _prompt(rows: list[Row]) -> Content:
    """The history is folded, to leave the system prompt and what is new in view."""
    start = next((at for at, row in enumerate(rows) if row["role"] != "system"), len(rows))
    end = max((at for at, row in enumerate(rows) if row["role"] == "assistant"), default=0)
    if end - start < 3:
        return [_message(row) for row in rows]
    earlier = el("summary", counted(end - start, "earlier message"))
    return [
        map(_message, rows[:start]),
        el("details.fold", earlier, map(_message, rows[start:end])),
        map(_message, rows[end:]),
    ]


def _message(row: Row, *, folded: bool = True) -> Content:
    return el(
        f"div.talk.{'user' if row['role'] == 'user' else ''}",
        el("span.who", clip(row["role"], 30)),
        foldable(row["text"]) if folded else el("p", row["text"]),
    )


def _tool(row: Row) -> Content:
    name = el("summary", el("code", clip(row["name"], 100) or "Unnamed"))
    return el("details.fold", name, el("pre", _laid_out(row["text"])))


def _document(place: int, row: Row) -> Content:
    score = row["score"] is not None and el("b", f"score {row['score']:.4g}")
    title = el("span.who.source", el("span", f"{place}. ", clip(row["name"], 200)), score)
    return el("div.talk", title, foldable(row["text"]))


def _laid_out(text: str) -> str:
    value = parsed(text)
    return as_text(value) if isinstance(value, dict | list) else text
