"""The pieces that pages are made of."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, tzinfo
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

import streamlit as st

from lusser.rules.flags import FLAGS
from lusser_collector.analysis.words import percent
from lusser_dashboard.context import Row
from lusser_dashboard.markup import Content, Html, draw, el

_MOST_FIELDS = 200
_TONES = {
    **dict.fromkeys(("completed", "ok", "done", "better", "worth reading"), "good"),
    **dict.fromkeys(("failed", "stopped", "worse", "rejected"), "bad"),
    **dict.fromkeys(("abandoned", "unknown"), "warn"),
    **dict.fromkeys(("waiting", "running", "pending", "approved"), "info"),
    **{name: flag.tone for name, flag in FLAGS.items()},
}


class Column(NamedTuple):
    title: str
    cell: Callable[[Row], Content]
    style: str = ""
    needs: str | None = None  # a field; with no row that has it, the column is left out


def table(rows: Sequence[Row], *given: Column, empty: str = "None.") -> Html:
    columns = [c for c in given if not c.needs or any(row[c.needs] is not None for row in rows)]
    body = [
        el("tr", (el(f"td.{column.style}", column.cell(row)) for column in columns)) for row in rows
    ]
    head = el("tr", (el(f"th.{column.style}", column.title, scope="col") for column in columns))
    if not body:
        return blank(empty)
    return el("div.scroll", el("table", el("thead", head), el("tbody", body)))


@contextmanager
def card(title: str, note: Content = None, more: Content = None) -> Iterator[None]:
    """`title` is always our own text, because it also names the container."""
    with st.container(key=f"card-{title}", height="stretch"):
        draw(heading(title, note, more))
        yield


def panel(title: str, note: Content, *content: Content) -> Html:
    """A card without widgets or charts."""
    return el("section.card", heading(title, note), content)


def heading(title: Content, note: Content = None, more: Content = None) -> Html:
    return el("header.heading", el("div", el("h2", title), note and el("p.muted", note)), more)


def pill(word: str, tone: str | None = None) -> Html:
    return el(f"span.pill.{tone or tone_of(word)}", spaced(word))


def tone_of(word: str | None) -> str:
    return _TONES.get(word or "", "plain")


def spaced(name: str) -> str:
    return name.replace("_", " ")


def sentence(text: str) -> str:
    return text[:1].upper() + text[1:]


def task_name(task: str | None) -> str | None:
    """Benchmarks number their tasks, and a bare number reads as a count."""
    return f"Task {task}" if task and task.isdecimal() else task


def meter(share: float | None, tone: str = "info", mark: float | None = None) -> Html:
    return el(
        f"span.meter.{tone}",
        el("i", style=f"width:{share or 0:.1%}"),
        mark is not None and el("b", style=f"left:{mark:.1%}"),
    )


def share(value: float | None, tone: str = "info") -> Html:
    return el("span.share", meter(value, tone), el("span", percent(value)))


def notice(tone: str, *content: Content) -> Html:
    return el(f"div.notice.{tone}", content, role="alert" if tone == "bad" else "status")


def blank(*content: Content) -> Html:
    return el("p.blank", content)


def anchor(content: Content, href: str, style: str = "") -> Html:
    return el(f"a.{style}", content, href=href)


def fields(values: Mapping[str, Content], style: str = "", wrong: Sequence[str] = ()) -> Html:
    return el(
        f"dl.fields.{style}",
        (
            el("div.wrong" if name in wrong else "div", el("dt", name), el("dd", value))
            for name, value in values.items()
            if value is not None
        ),
    )


def data_fields(value: Any, wrong: Sequence[str] = ()) -> Html:
    """A JSON object as fields, and any other value as it is."""
    if not isinstance(value, dict) or len(value) > _MOST_FIELDS:
        return el("pre", as_text(value))
    if not value:
        return el("p.muted", "None.")
    return fields({name: as_text(item) for name, item in value.items()}, "data", wrong)


def parsed(text: str | None) -> Any:
    with suppress(ValueError, RecursionError):
        return json.loads(text or "null")
    return text


def as_text(value: Any) -> str:
    """Text that could pass for a number, or for nothing, keeps its quotes."""
    if isinstance(value, str) and value.strip() and isinstance(parsed(value), str | dict | list):
        return value
    short = json.dumps(value, ensure_ascii=False, default=str)
    return (
        short if len(short) < 60 else json.dumps(value, ensure_ascii=False, default=str, indent=2)
    )


def clip(text: str | None, most: int) -> str:
    return (text or "") if len(text or "") <= most else f"{(text or '')[:most]}…"


def count(number: int | None) -> str:
    return "-" if number is None else f"{number:,}"


def moment(at: datetime | None, *, seconds: bool = True) -> str:
    if at is None:
        return "-"
    local = at.astimezone(zone())
    year = "" if local.year == datetime.now(UTC).year else f" {local.year}"
    return (
        f"{local.day} {local:%b}{year}, {local:%H:%M}{f':{local:%S}' if seconds else ''} {local:%Z}"
    )


def zone() -> tzinfo:
    """The browser's time zone, which charts use too."""
    with suppress(KeyError, ValueError, OSError):
        return ZoneInfo(st.context.timezone or "UTC")
    return UTC
