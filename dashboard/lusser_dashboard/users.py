"""Who is looking at the page, and what they may do."""

import secrets
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from starlette.requests import cookie_parser

from lusser.util.home import find_home
from lusser_collector.client.owner import owner_name
from lusser_collector.client.remote import Client
from lusser_collector.errors import Denied
from lusser_collector.server.tokens import READ, REVIEW, Tokens
from lusser_dashboard.settings import DashboardSettings

Headers = Mapping[str, str]

SESSION_SECONDS = 12 * 3600
_MOST_SESSIONS = 10_000

# A cookie goes to every port of its host, so it holds a random key and the token stays here.
_sessions: dict[str, tuple[str, float]] = {}


@dataclass(frozen=True)
class User:
    name: str
    may_review: bool
    roles: tuple[str, ...] = ()
    is_owner: bool = False
    token: str | None = field(default=None, repr=False)


def identify(headers: Headers, settings: DashboardSettings) -> User | None:
    """None for someone who must sign in. A token is checked each time: it may have been removed."""
    if not settings.needs_sign_in:
        return User(owner_name(), may_review=True, is_owner=True)
    if settings.user_header and (name := headers.get(settings.user_header, "").strip()):
        grants = [role for who, role in settings.reviewers if who in (name, "*")]
        return User(name, may_review=bool(grants), roles=tuple(filter(None, grants)))
    token, ends = _sessions.get(_session_key(headers), ("", 0.0))
    if time.time() < ends:
        with suppress(Denied):
            return _user_of_token(token, settings)
    return None


def sign_in(token: str, settings: DashboardSettings) -> str:
    """The key of a new session, for its cookie."""
    _user_of_token(token, settings)
    if len(_sessions) >= _MOST_SESSIONS:
        _sessions.pop(next(iter(_sessions)), None)
    key = secrets.token_urlsafe(32)
    _sessions[key] = token, time.time() + SESSION_SECONDS
    return key


def sign_out(headers: Headers) -> None:
    _sessions.pop(_session_key(headers), None)


def cookie_name(headers: Headers) -> str:
    """With the port in it, so that two dashboards on one host do not sign each other out."""
    port = headers.get("host", "").rpartition(":")[2]
    return f"lusser_session_{port if port.isdecimal() else ''}"


def _session_key(headers: Headers) -> str:
    return cookie_parser(headers.get("cookie", "")).get(cookie_name(headers), "")


def _user_of_token(token: str, settings: DashboardSettings) -> User:
    found: Mapping[str, Any] | None = None
    if token and settings.collector_url:
        with suppress(Denied):
            found = Client(settings.collector_url, token).whoami()
    elif token:
        found = Tokens(find_home(None)).find(token)
    if not found or not found["name"]:
        raise Denied("That token is not known. Copy it again, or ask for a new one.")
    if READ not in found["rights"]:
        raise Denied("That token has no right to read. Ask for one that has.")
    return User(
        found["name"],
        may_review=REVIEW in found["rights"],
        roles=tuple(found["roles"]),
        token=token,
    )
