"""The address bar holds all that a page shows, so a link can go in a ticket."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from typing import Any
from urllib.parse import quote, urlencode

import streamlit as st

from lusser_collector import Filter
from lusser_collector.errors import BadInput

Params = dict[str, Any]

SCOPE = ("agent", "version", "task", "conversation", "since", "until", "where")  # on every page
SWITCHES = ("flagged", "unreviewed", "false_success")
LISTING = ("search", "flag", "outcome", "tool", "failure", *SWITCHES)
PERIODS = {"1h": "Last hour", "24h": "Last 24 hours", "7d": "Last 7 days", "30d": "Last 30 days"}


def get(name: str) -> str | None:
    return st.query_params.get(name) or None


def number(name: str, default: int) -> int:
    text = get(name) or ""
    return int(text) if text.isdecimal() and len(text) < 10 else default


def fraction(name: str, default: float) -> float:
    with suppress(ValueError):
        if 0 <= (value := float(get(name) or "")) <= 1:
            return value
    return default


def put(**values: Any) -> None:
    """Change the address in one step, so that Back undoes it in one."""
    st.query_params.from_dict(_written(kept(st.query_params) | values))


def kept(names: Iterable[str]) -> Params:
    return {name: st.query_params.get_all(name) for name in names if get(name)}


def params(*keep: str, **values: Any) -> Params:
    """The scope, the parameters named in `keep`, and `values`, of which None removes one."""
    return _written(kept((*SCOPE, *keep)) | values)


def link(page: str, /, *keep: str, **values: Any) -> str:
    query = urlencode(params(*keep, **values), doseq=True, quote_via=quote)
    return f"/{page}?{query}" if query else f"/{page}"


def run_link(run_id: str, **values: Any) -> str:
    return link("run", *LISTING, run=run_id, **values)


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
