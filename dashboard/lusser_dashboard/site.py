"""The frame around every page: navigation, errors, and staying current."""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import streamlit as st

from lusser.errors import LusserError
from lusser_collector import History
from lusser_collector.errors import Denied, Unavailable
from lusser_dashboard import url
from lusser_dashboard.context import PageContext
from lusser_dashboard.markup import Content, Html, asset, draw, el
from lusser_dashboard.parts import anchor, clip, notice, pill
from lusser_dashboard.settings import read_settings
from lusser_dashboard.users import identify
from lusser_dashboard.views import (
    approvals,
    compare,
    confidence,
    conversation,
    overview,
    review,
    run,
    runs,
    scores,
    sql,
    tools,
    welcome,
)

_POLL_SECONDS = 2
_REDRAW_AFTER = 5  # an automatic redraw waits this many times the last render time

_PAGES: dict[str, tuple[str, Callable[[PageContext], None]]] = {
    "": ("Overview", overview.show),
    "runs": ("Runs", runs.show),
    "run": ("Run", run.show),
    "conversation": ("Conversation", conversation.show),
    "review": ("Review", review.show),
    "approvals": ("Approvals", approvals.show),
    "tools": ("Tools", tools.show),
    "scores": ("Scores", scores.show),
    "confidence": ("Confidence", confidence.show),
    "compare": ("Compare", compare.show),
    "sql": ("SQL", sql.show),
}
_SCRIPTS = ("links.js", "keep.js", "decisions.js", "figures.js", "session.js")
_STYLES = ("base.css", "pages.css", "figures.css", "decisions.css")
_UNDER_RUNS = ("run", "conversation")  # not in the menu
_WITHOUT_RUNS = ("approvals", "sql")


def show() -> None:
    st.set_page_config(page_icon=asset("icon.svg"), layout="wide")
    pages = {
        path: st.Page(
            partial(show_page, path),
            title=f"{title} · Lusser",
            url_path=path or "overview",
            default=not path,
        )
        for path, (title, _) in _PAGES.items()
    }
    st.session_state["pages"] = pages
    st.navigation(list(pages.values()), position="hidden").run()


def show_page(path: str) -> None:
    began, context, fault = time.monotonic(), None, None
    st.session_state["arrived"] = st.session_state.get("page") != path
    st.session_state["page"] = path
    if st.session_state["arrived"]:
        url.forget()
    url.restore()
    if path == "compare":
        st.session_state["compared"] = url.get("agent"), url.kept(("base", "candidate"))
    st.html(f"<style>{''.join(map(asset, _STYLES))}</style>")
    with st.container(key="unseen"):
        for script in _SCRIPTS:
            st.html(f"<script>{asset(script)}</script>", unsafe_allow_javascript=True)
        poll = st.container()
    # Create each container even if it stays empty, or Streamlit would rebuild those after it.
    top, body = st.container(key="top"), st.container(key=f"page-{path}")
    try:
        context = _context()
        with top:
            draw(_navigation(path, context), *(notice("warn", line) for line in context.warnings))
        with body:
            if path in _WITHOUT_RUNS or context.ask(History.count):
                _PAGES[path][1](context)
            else:
                welcome.show(context)
    except LusserError as error:
        if context is None:
            with top:
                draw(_navigation(path, None))
        with body:
            draw(_error_notice(error, path))
        if isinstance(error, Unavailable):
            context = None
    except Exception as error:  # raised after the poll is set, so that the page can recover
        fault = error
    ended = time.monotonic()
    st.session_state["shown"] = None if context is None or context.is_behind else context.state
    st.session_state["due"] = ended + max(1.0, _REDRAW_AFTER * (ended - began))
    with poll:
        _poll()
    if fault:
        raise fault


def _context() -> PageContext:
    settings = read_settings()
    if user := identify(st.context.headers, settings):
        return PageContext(user, settings)
    raise Denied("You are signed out. Reload the page to sign in.")


@st.fragment(run_every=_POLL_SECONDS)
def _poll() -> None:
    """Redraw when something has arrived, or when the collector has gone or come back."""
    url.restore()
    if time.monotonic() < st.session_state["due"]:
        return
    try:
        changed = _context().state != st.session_state["shown"]
    except LusserError:
        changed = True
    if changed:
        st.rerun()


def _navigation(path: str, context: PageContext | None) -> Html:
    here = path if path not in _UNDER_RUNS else "review" if url.get("queue") else "runs"
    links = (
        el(
            "a",
            title,
            to == "approvals" and _waiting(context),
            href=url.link(to, **(_last_compared() if to == "compare" else {})),
            aria_current="page" if to == here else None,
        )
        for to, (title, _) in _PAGES.items()
        if to not in _UNDER_RUNS
    )
    who = _who(context) if context else None
    brand = el("a.brand", "Lusser", href="/")
    return el("nav", brand, links, el("span.grow"), who, aria_label="Pages")


def _last_compared() -> url.Params:
    """The pair that was last chosen, while the agent is the same."""
    agent, pair = st.session_state.get("compared", (None, {}))
    return dict(pair) if agent == url.get("agent") else {}


def _who(context: PageContext) -> Content:
    user = context.user
    sign_out = el("form", el("button.link", "Sign out"), method="post", action="/sign-out")
    return [
        not context.collector_url
        and pill("No collector is running: this is the stored history", "warn"),
        not user.is_owner
        and el(
            "span.muted",
            clip(user.name, 40),
            " · reviewer" if user.may_review else " · reader",
        ),
        user.token and sign_out,
    ]


def _waiting(context: PageContext | None) -> Html | None:
    with suppress(LusserError):
        if context and (waiting := context.waiting()):
            return pill(f"{len(waiting):,}", "warn")
    return None


def _error_notice(error: LusserError, path: str) -> Html:
    if isinstance(error, Unavailable):
        again = el("p.muted", "This page will come back by itself.")
        return notice("bad", el("h2", "The history cannot be read"), el("p", str(error)), again)
    start = anchor("Start again without filters", "/runs" if path in _UNDER_RUNS else f"/{path}")
    return notice("warn", el("p", str(error)), not isinstance(error, Denied) and start)
