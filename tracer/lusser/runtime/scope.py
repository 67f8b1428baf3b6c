"""The run, and the deadline, that the running code is inside."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection
from contextvars import ContextVar
from typing import Any, Protocol

from opentelemetry import context as otel_context
from opentelemetry import trace

from lusser.redaction import Redactor
from lusser.util import clock

_current: ContextVar[Scope | None] = ContextVar("lusser_scope", default=None)


class Deadline(Protocol):
    def time_left(self) -> float: ...


class ScopedRun(Protocol):
    """The part of a `RunContext` that the layers below it use."""

    @property
    def tools(self) -> Collection[str]: ...
    @property
    def state(self) -> Deadline: ...


class ScopedCall(Protocol):
    """The part of a `Call` that the layers below it use."""

    @property
    def name(self) -> str: ...
    @property
    def redactor(self) -> Redactor: ...


class Scope:
    """A run's `with` block, or one attempt of a tool. An outer scope's deadline applies too."""

    __slots__ = ("_ends_at", "_tokens", "call", "closed", "handler", "outer", "run", "span")

    def __init__(
        self,
        run: ScopedRun,
        span: trace.Span,
        *,
        call: ScopedCall | None = None,
        timeout: float | None = None,
        handler: Callable[..., Any] | None = None,
    ) -> None:
        self.run = run
        self.handler = handler
        self.closed = False
        self.outer = current_scope()
        self.call: ScopedCall | None = call or (self.outer.call if self.outer else None)
        self.span = span
        self._ends_at = math.inf if timeout is None else clock.monotonic() + timeout

    def time_left(self) -> float:
        own = min(self._ends_at - clock.monotonic(), self.run.state.time_left())
        outer = _innermost_open(self.outer)
        return min(own, outer.time_left()) if outer else own

    def __enter__(self) -> Scope:
        attached = otel_context.attach(trace.set_span_in_context(self.span))
        self._tokens = (_current.set(self), attached)
        return self

    def __exit__(self, *_: object) -> None:
        self.closed = True
        try:
            _current.reset(self._tokens[0])
        except ValueError:
            return  # Another task is closing the generator, and cannot restore our context.
        otel_context.detach(self._tokens[1])


def current_scope() -> Scope | None:
    return _innermost_open(_current.get())


def enclosing_call() -> ScopedCall | None:
    scope = current_scope()
    return scope.call if scope else None


def _innermost_open(scope: Scope | None) -> Scope | None:
    """Skips closed scopes, which stay current in tasks and generators that began inside them."""
    while scope and scope.closed:
        scope = scope.outer
    return scope
