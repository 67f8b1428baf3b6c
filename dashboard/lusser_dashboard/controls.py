"""Widgets whose value is a parameter of the URL. Their labels are always our own text."""

from collections.abc import Callable, Iterable
from typing import Any

import streamlit as st

from lusser_collector import Filter
from lusser_collector.analysis.hints import choices, why_empty
from lusser_dashboard import url
from lusser_dashboard.context import PageContext
from lusser_dashboard.markup import Html, draw, el
from lusser_dashboard.parts import clip, notice, spaced

_MOST_OPTIONS = 200


def choice(
    name: str,
    label: str,
    options: Iterable[str],
    *,
    wording: Callable[[str], str] = str,
    width: int = 160,
    typed: bool = False,
) -> None:
    """A filter. A link's value is offered even when no run has it, so that the page can say so."""
    offered = dict.fromkeys([*options, *filter(None, [url.get(name)])])
    st.selectbox(
        label,
        offered,
        index=None,
        placeholder=label,
        format_func=lambda value: clip(wording(value), 200),
        label_visibility="collapsed",
        accept_new_options=typed,
        width=width,
        **bound(name, url.get(name)),
    )


def known(context: PageContext, name: str, among: Filter | None = None) -> list[str]:
    return [row["value"] for row in context.rows(choices, name, _MOST_OPTIONS, among)]


def scope_or_notice(context: PageContext) -> Filter | None:
    """The runs that the page is about. If there are none, it says why."""
    scope = url.scope()
    if why := context.ask(why_empty, scope):
        draw(notice("warn", why))
        return None
    return scope


def scope_controls(context: PageContext, *, version: bool = True) -> None:
    choice("agent", "All agents", known(context, "agent"), width=230)
    if version:
        choice("version", "All versions", known(context, "version"), width=150)
    choice(
        "since",
        "All time",
        url.PERIODS,
        wording=lambda at: url.PERIODS.get(at, f"Since {at}"),
        typed=True,
    )


def title_bar(context: PageContext, title: str, note: str, *, version: bool = True) -> None:
    with st.container(horizontal=True, vertical_alignment="center", key="title"):
        draw(el("h1", title), el("p.muted", note))
        scope_controls(context, version=version)
        if chips := _chips():
            draw(el("div.row.chips", chips))


def _chips() -> list[Html]:
    """The conditions that have no widget here, each with a way to remove it."""
    here, keep = st.session_state["page"], [name for name in st.query_params if name != "page"]
    return [
        el(
            "a.chip",
            el("span.muted", spaced(name)),
            name not in url.SWITCHES and clip(value, 80),
            el("span.muted", "✕", aria_label="remove"),
            href=url.link(here, *keep, **{name: [each for each in values if each != value]}),
        )
        for name, values in url.kept(
            ("task", "conversation", "until", "where", "false_success")
        ).items()
        for value in values
    ]


def bound(name: str, value: Any) -> dict[str, Any]:
    """The arguments that make a widget show `value`, and write its changes to the URL."""
    key = f"url-{name}"
    st.session_state[key] = value
    return {"key": key, "on_change": lambda: url.put(**{name: st.session_state[key], "page": None})}
