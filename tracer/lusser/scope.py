"""The run, and the deadline, that the running code is inside."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from opentelemetry import context as otel_context
from opentelemetry import trace

from lusser import clock
from lusser.failures import DeadlineExceeded
from lusser.policy import Principal
from lusser.telemetry.stand_ins import StandIn

if TYPE_CHECKING:
    from lusser.calls import Call
    from lusser.runs import Run

_current: ContextVar[Scope | None] = ContextVar("lusser_scope", default=None)


class Scope:
    """A `with` block of a run, or one attempt of a tool. It has no more time than its outer one."""

    __slots__ = ("_ends_at", "_span", "_tokens", "call", "closed", "handler", "outer", "run")

    def __init__(
        self,
        run: Run,
        span: trace.Span,
        *,
        call: Call | None = None,
        timeout: float | None = None,
        handler: Callable[..., Any] | None = None,
    ) -> None:
        self.run = run
        self.handler = handler
        self.closed = False
        self.outer = current_scope()
        self.call: Call | None = call or (self.outer.call if self.outer else None)  # the innermost
        self._span = span
        self._ends_at = math.inf if timeout is None else clock.monotonic() + timeout

    def time_left(self) -> float:
        own = min(self._ends_at - clock.monotonic(), self.run._state.time_left())
        outer = _innermost_open(self.outer)
        return min(own, outer.time_left()) if outer else own

    def __enter__(self) -> Scope:
        attached = otel_context.attach(trace.set_span_in_context(self._span))
        self._tokens = (_current.set(self), attached)
        return self

    def __exit__(self, *_: object) -> None:
        self.closed = True
        try:
            _current.reset(self._tokens[0])
        except ValueError:
            return  # Another task is closing the generator that entered: not ours to restore.
        otel_context.detach(self._tokens[1])


def current_scope() -> Scope | None:
    return _innermost_open(_current.get())


def enclosing_call() -> Call | None:
    scope = current_scope()
    return scope.call if scope else None


def _innermost_open(scope: Scope | None) -> Scope | None:
    """A closed scope lingers in any task that began inside it, or that held it in a generator."""
    while scope and scope.closed:
        scope = scope.outer
    return scope


def time_left(run: Run) -> float:
    """Seconds until the nearest deadline of `run` or of anything that encloses this code."""
    scope = current_scope()
    return min(run._state.time_left(), scope.time_left() if scope else math.inf)


@dataclass(frozen=True)
class ToolContext:
    """What a tool can ask for, by annotating a parameter with this class. No model sees it."""

    run_id: str
    principal: Principal | None
    idempotency_key: str | None
    """The same for every repeat of the call: pass it to the remote service."""
    attempt: int
    _scope: Scope = field(repr=False)

    @property
    def time_left(self) -> float | None:
        """Seconds until the deadline, or None if there is none."""
        left = self._scope.time_left()
        return None if left == math.inf else max(left, 0)

    def check_deadline(self) -> None:
        """Raise TimeoutError if the time is up. A sync tool cannot be stopped any other way."""
        if self._scope.time_left() <= 0:
            raise DeadlineExceeded("The deadline has passed.")


class WhileOpen(StandIn):
    """The current span in a run's block: the run's own, and once that has ended, the one before.

    A block that another task closes cannot restore the context in which it was entered.
    """

    _ended = False

    def __init__(self, span: trace.Span) -> None:
        before = trace.get_current_span()
        self._inner = span
        self._before: trace.Span = (
            before._before if isinstance(before, WhileOpen) and before._ended else before
        )

    def close(self) -> None:
        self._ended = True

    def _real(self) -> trace.Span:
        return self._before if self._ended else self._inner

    def __repr__(self) -> str:
        return f"WhileOpen({self._inner!r})"
