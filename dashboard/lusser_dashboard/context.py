"""The context of one page render: its user, and cached access to the history.

Every figure is computed from the runs when a page asks, and no totals are stored. All visitors
share the answers, so that reading does not crowd out ingest. An answer that took over 0.2 s is kept
for 20 times as long as it took, even if spans arrive meanwhile.
"""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Concatenate, ParamSpec, TypeVar
from weakref import WeakValueDictionary

import pyarrow as pa

from lusser import Approval, LusserError
from lusser.util.home import find_home
from lusser_collector import History
from lusser_collector.analysis.hints import with_query_cache
from lusser_collector.client import connect
from lusser_collector.client.approvals import approvals_of
from lusser_collector.client.remote import Client
from lusser_collector.client.warnings import warnings_of
from lusser_collector.common.pacing import reuse_seconds
from lusser_collector.errors import Denied
from lusser_collector.store.reading.lookups import REVISION
from lusser_dashboard.settings import DashboardSettings
from lusser_dashboard.users import User

Row = dict[str, Any]
P = ParamSpec("P")
T = TypeVar("T")

_MOST_ANSWERS = 200
_MOST_BYTES = 1_000_000  # of one answer that is worth keeping
_FRESH_SECONDS = 60.0  # a silent run becomes abandoned without any write
_CHEAP_SECONDS = 0.2


@dataclass(frozen=True)
class _Answer:
    value: Any
    revision: object
    at: float
    seconds: float


# Shared by all users: each has the right to read everything, or gets no `PageContext`.
_answers: dict[str, _Answer] = {}
_locks: WeakValueDictionary[str, threading.Lock] = WeakValueDictionary()
_lock = threading.Lock()
_renewed_at = 0.0


class PageContext:
    def __init__(self, user: User, settings: DashboardSettings) -> None:
        self.user = user
        self.settings = settings
        self.history = History(token=user.token)
        self._cached_history = with_query_cache(self.history)
        with connect(token=user.token) as connection:
            self.collector_url = connection.collector_url
            revision = connection.query(REVISION)
            self.warnings = warnings_of(revision)
            self._revision = [revision.to_pylist(), self.warnings]
            self.approvals = approvals_of(connection)
            self._client = connection if isinstance(connection, Client) else None
        self._waiting: list[Approval] | LusserError = []
        try:
            self._waiting = self.approvals.list() if user.may_review else []
        except LusserError as error:  # the other pages can do without the ledger
            self._waiting = error
        self.is_behind = False

    @property
    def state(self) -> str:
        """While this stays the same, so does every page."""
        waiting = self._waiting
        return repr(
            (
                self._revision,
                [(a.id, a.state) for a in waiting] if isinstance(waiting, list) else waiting,
            )
        )

    def waiting(self) -> list[Approval]:
        if isinstance(self._waiting, LusserError):
            raise self._waiting
        return self._waiting

    def ask(
        self, question: Callable[Concatenate[History, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """`History`'s answer, reused while nothing changes, and for a while if it was costly."""
        source = self.settings.collector_url or find_home(None)
        key = repr((source, question.__name__, args, kwargs))
        with _lock:
            lock = _locks.setdefault(key, threading.Lock())
        with lock:  # whoever asks the same meanwhile waits for this answer
            return self._answer(key, lambda: question(self._cached_history, *args, **kwargs))

    def _answer(self, key: str, work: Callable[[], T]) -> T:
        began = time.monotonic()
        if (known := _answers.get(key)) and known.at - known.seconds > _renewed_at:
            age, current = began - known.at, known.revision == self._revision
            throttled = age < reuse_seconds(known.seconds, _CHEAP_SECONDS)
            if throttled or (current and age < _FRESH_SECONDS):
                if not current:
                    self.is_behind = True
                value: T = known.value
                return value
        value = work()
        if getattr(value, "nbytes", 0) <= _MOST_BYTES:
            now = time.monotonic()
            _remember(key, _Answer(value, self._revision, now, now - began))
        return value

    def rows(
        self,
        question: Callable[Concatenate[History, P], pa.Table],
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> list[Row]:
        rows: list[Row] = self.ask(question, *args, **kwargs).to_pylist()
        return rows

    @cached_property
    def reviewer(self) -> User:
        """The user as the record will name them. A collector signs with its token's name."""
        if not self.user.may_review:
            raise Denied("Only a reviewer may do this. Ask for the right to review.")
        if (
            self.user.token
            or not self._client
            or "own" in (found := self._client.whoami())["rights"]
        ):
            return self.user
        return User(found["name"] or self.user.name, may_review=True, roles=tuple(found["roles"]))


def renew_answers() -> None:
    """A reviewer must see their own verdict in every figure, even one being computed now."""
    global _renewed_at
    _renewed_at = time.monotonic()


def _remember(key: str, answer: _Answer) -> None:
    with _lock:
        _answers.pop(key, None)
        _answers[key] = answer
        if len(_answers) > _MOST_ANSWERS:
            del _answers[next(iter(_answers))]
