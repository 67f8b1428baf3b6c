"""Widgets whose value is a parameter of the URL. Their labels are always our own text."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

import streamlit as st

from lusser_collector import Filter
from lusser_collector.analysis.filter import is_age, read_time
from lusser_collector.analysis.hints import choices, why_empty
from lusser_collector.errors import BadInput
from lusser_dashboard import url
from lusser_dashboard.context import PageContext
from lusser_dashboard.markup import Html, draw, el
from lusser_dashboard.parts import clip, moment, notice, spaced, zone

_MOST_OPTIONS = 200
_WITH_A_WIDGET = (
    *("agent", "version", "since", "search", "flag", "outcome", "tool", "failure"),
    *("flagged", "unreviewed", "risky", "score", "environment"),
)


def choice(
    name: str,
    label: str,
    options: Iterable[str],
    *,
    wording: Callable[[str], str] = str,
    width: int = 160,
    typed: Callable[[str], str] | None = None,
) -> None:
    """A filter. With `typed`, it takes any text, and the address gets what `typed` makes of it.

    A link's value is offered even when no run has it, so that the page can say so.
    """
    offered = dict.fromkeys([*options, *filter(None, [url.get(name)])])
    st.selectbox(
        label,
        offered,
        index=None,
        placeholder=label,
        format_func=lambda value: clip(wording(value), 200),
        label_visibility="collapsed",
        accept_new_options=bool(typed),
        width=width,
        **bound(name, url.get(name), typed),
    )


def has_several_agents(context: PageContext, scope: Filter) -> bool:
    # The first list is the one that the title's control has just asked for.
    return len(known(context, "agent")) > 1 and len(known(context, "agent", scope)) > 1


def warn_if_pooled(context: PageContext, scope: Filter) -> None:
    if has_several_agents(context, scope):
        draw(
            notice("warn", "These figures pool several agents. Choose one before you act on them.")
        )


def known(context: PageContext, name: str, among: Filter | None = None) -> list[str]:
    """In order of name, so that a refresh does not reorder a list that is open."""
    return sorted(row["value"] for row in context.rows(choices, name, _MOST_OPTIONS, among))


def scope_or_notice(context: PageContext) -> Filter | None:
    """The runs that the page is about. If there are none, it says why."""
    scope = url.scope()
    if why := context.ask(why_empty, scope):
        draw(notice("warn", why))
        return None
    return scope


def scope_controls(context: PageContext, *, version: bool = True) -> None:
    if (environments := known(context, "environment")) or url.get("environment"):
        choice("environment", "All environments", environments, width=180)
    choice("agent", "All agents", known(context, "agent"), width=200)
    of_agent = Filter(agent=url.get("agent")) if url.get("agent") else None
    if version:
        choice("version", "All versions", known(context, "version", of_agent), width=170)
    width = 230 if url.get("since") not in (None, *url.PERIODS) else 150
    choice("since", "All time", url.PERIODS, wording=_since, typed=_in_zone, width=width)
    if attributes := known(context, "where", of_agent):
        st.selectbox(
            "Any attribute",
            attributes,
            index=None,
            placeholder="Any attribute",
            format_func=lambda condition: clip(condition, 200),
            label_visibility="collapsed",
            accept_new_options=True,
            width=150,
            key="attribute",
            on_change=_add_attribute,
        )


def _add_attribute() -> None:
    """A run has one value of an attribute, so the choice replaces an earlier one of that name."""
    if chosen := st.session_state["attribute"]:
        url.restore()
        name = chosen.partition("=")[0]
        others = [it for it in st.query_params.get_all("where") if it.partition("=")[0] != name]
        url.put(where=[*others, chosen], page=None)
    st.session_state["attribute"] = None


def _in_zone(typed: str) -> str:
    """A typed time is in the browser's zone. The address names the zone, for other readers."""
    with suppress(BadInput):  # the page says what is wrong with the text
        if not is_age(typed) and (at := read_time(typed, zone())):
            return at.isoformat()
    return typed


def _since(text: str) -> str:
    return url.PERIODS.get(text) or (f"Last {text}" if is_age(text) else f"Since {_time(text)}")


def _time(text: str) -> str:
    with suppress(BadInput, OverflowError):
        return moment(read_time(text), seconds=False)
    return text


def title_bar(context: PageContext, title: str, note: str, *, version: bool = True) -> None:
    with st.container(horizontal=True, vertical_alignment="center", key="title"):
        draw(el("h1", title), el("p.muted", note))
        scope_controls(context, version=version)
        if chips := _chips():
            draw(el("div.row.chips", chips))


def _chips() -> list[Html]:
    """The conditions that have no widget here, each with a way to remove it."""
    here, keep = st.session_state["page"], [name for name in st.query_params if name != "page"]
    names = (*url.SCOPE, *url.LISTING) if here == "runs" else url.SCOPE
    return [
        el(
            "a.chip",
            el("span.muted", spaced(name)),
            name not in url.SWITCHES and clip(_time(value) if name == "until" else value, 80),
            el("span.muted", "✕", aria_label="remove"),
            href=url.link(here, *keep, **{name: [each for each in values if each != value]}),
        )
        for name, values in url.kept(it for it in names if it not in _WITH_A_WIDGET).items()
        for value in values
    ]


def page_links(page: int, last: int, path: str, *keep: str) -> list[Html]:
    def to(number: int, label: str) -> Html:
        if 1 <= number <= last:
            return el("a.button", label, href=url.link(path, *keep, page=number))
        return el("span.button.off", label)

    place = el("span.muted", f"page {page:,} of {last:,}")
    return [place, to(page - 1, "← Previous"), to(page + 1, "Next →")]


def bound(name: str, value: Any, written: Callable[[Any], Any] | None = None) -> dict[str, Any]:
    """The arguments that make a widget show `value`, and write its changes to the URL."""
    key = f"url-{name}"

    def write() -> None:
        chosen = st.session_state[key]
        values = {name: written(chosen) if written and chosen else chosen, "page": None}
        url.put(**values | ({"audit": None} if name == "risky" else {}))  # a list has one order

    # Setting a widget's value wipes what is being typed in it, so only a new address does that.
    page, drawn_on = st.session_state["page"], f"{key}-page"
    is_new = key not in st.session_state or st.session_state.get(drawn_on) != page
    if is_new or st.session_state[key] != value:
        st.session_state[key], st.session_state[drawn_on] = value, page
    return {"key": key, "on_change": write}
