"""The address bar holds all that a page shows, so a link can go in a ticket.

The parameters in `SCOPE` and `LISTING` are the fields of `Filter`. A switch is on with `1`, and an
attribute is written as `where=region=eu`. Pages add their own parameters:

- /runs has `page`.
- /run has `run`, `step`, `entry`, `span`, `tab`, `whole` (long texts are not cut) and `queue` (the
  next run is that of the review queue).
- /conversation has `id`, `run` and `page`.
- /approvals has `id` and `answered`.
- /compare has `base`, `candidate` and `page`.
- /confidence has `threshold`.
- /sql has `q`, a query that runs when the link is opened.
"""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from typing import Any
from urllib.parse import quote, urlencode

import streamlit as st
from streamlit.runtime.scriptrunner import get_script_run_ctx

from lusser_collector import Filter
from lusser_collector.analysis.filter import read_time
from lusser_collector.errors import BadInput

Params = dict[str, Any]

# On every page.
SCOPE = (
    "agent",
    "version",
    "environment",
    "task",
    "conversation",
    "user",
    "since",
    "until",
    "where",
)
SWITCHES = ("flagged", "unreviewed", "verified", "audit", "risky", "first_failure", "false_success")
_OF_STEPS = ("tool", "failure", "error", "argument", "result", "deviation")
LISTING = ("search", "flag", "signal", "pattern", "score", "outcome", *_OF_STEPS, *SWITCHES)
PERIODS = {"1h": "Last hour", "24h": "Last 24 hours", "7d": "Last 7 days", "30d": "Last 30 days"}


def get(name: str) -> str | None:
    return st.query_params.get(name) or None


def number(name: str, default: int) -> int:
    text = get(name) or ""
    return int(text) if text.isdecimal() and len(text) < 10 else default


def page(rows: int, a_page: int) -> tuple[int, int]:
    """The page of a list that the address asks for, and the last one."""
    last = max(1, -(-rows // a_page))
    return min(max(1, number("page", 1)), last), last


def fraction(name: str, default: float) -> float:
    with suppress(ValueError):
        if 0 <= (value := float(get(name) or "")) <= 1:
            return value
    return default


def put(**values: Any) -> None:
    """Change the address in one step, so that Back undoes it in one."""
    restore()
    before = kept(st.query_params)
    st.query_params.from_dict(_written(before | values))
    st.session_state["addresses"] = [
        *st.session_state.get("addresses", [before]),
        kept(st.query_params),
    ]


def restore() -> None:
    """Undo a request that left the browser before the browser heard of the last `put`.

    Streamlit takes the address from each request, so a refresh would drop a choice just made.
    """
    request, asked = get_script_run_ctx(), kept(st.query_params)
    if request and request.is_history_navigation:
        forget()
    addresses = st.session_state.get("addresses", [])
    if asked in addresses and asked != addresses[-1]:
        st.query_params.from_dict(addresses[-1])


def forget() -> None:
    """The person has gone elsewhere, so an earlier address is no stale request any more."""
    st.session_state.pop("addresses", None)


def kept(names: Iterable[str]) -> Params:
    return {name: st.query_params.get_all(name) for name in names if get(name)}


def params(*keep: str, **values: Any) -> Params:
    """The scope, the parameters named in `keep`, and `values`, of which None removes one."""
    return _written(kept((*SCOPE, *keep)) | values)


def link(path: str, /, *keep: str, **values: Any) -> str:
    query = urlencode(params(*keep, **values), doseq=True, quote_via=quote)
    return f"/{path}?{query}" if query else f"/{path}"


def narrowed(path: str, /, **conditions: Any) -> str:
    """A link to the runs that are in the scope, and also meet `conditions`.

    An empty text selects the runs without that label.
    """
    where = [*st.query_params.get_all("where"), *conditions.pop("where", ())]
    where += [f"{name}=" for name, value in conditions.items() if value == ""]
    values = {name: value for name, value in conditions.items() if value not in (None, "")}
    for name, narrower in (("since", max), ("until", min)):
        bound = read_time(get(name))
        if bound and name in values and narrower(bound, values[name]) == bound:
            del values[name]
    return link(path, **values, where=where)


def run_link(run_id: str, **values: Any) -> str:
    return link("run", *LISTING, run=run_id, **values)


def conversation_link(name: str, run_id: str | None = None) -> str:
    return link("conversation", id=name, run=run_id)


def scope() -> Filter:
    return _filter(SCOPE)


def listing() -> Filter:
    return _filter((*SCOPE, *LISTING))


def _filter(names: Iterable[str]) -> Filter:
    given: Params = {name: get(name) for name in names if get(name)}
    given |= {name: given[name] not in ("0", "false") for name in SWITCHES if name in given}
    given["where"] = dict(map(_condition, filter(None, st.query_params.get_all("where"))))
    selected = Filter(**given)
    if given.get("since") in PERIODS and isinstance(selected.since, datetime):
        # Round to the minute, so that the cached result can be reused.
        return replace(selected, since=selected.since.replace(second=0, microsecond=0))
    return selected


def _condition(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise BadInput(f"{text!r} is not a condition. Write it like where=region=eu.")
    return name, value


def _written(values: Mapping[str, Any]) -> Params:
    return {
        name: "1" if value is True else value.isoformat() if isinstance(value, datetime) else value
        for name, value in values.items()
        if value is not None and value is not False and value not in ("", [])
    }
