"""A span that passes every use on to another."""

import abc
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from opentelemetry import trace

# It must be no NonRecordingSpan. With no global provider, a library that starts a span of its own
# is handed the current one if it is of that class, and would then write on it and end it.
if TYPE_CHECKING:
    from opentelemetry.trace import NonRecordingSpan as _Span  # which has no abstract methods
else:
    _Span = trace.Span


class StandIn(_Span):
    @abc.abstractmethod
    def _real(self) -> trace.Span: ...

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._real(), name)


def _forward(name: str) -> Callable[..., Any]:
    return lambda self, *args, **kwargs: getattr(self._real(), name)(*args, **kwargs)


for _name in dir(trace.Span):
    if not _name.startswith("_"):
        setattr(StandIn, _name, _forward(_name))
abc.update_abstractmethods(StandIn)  # type: ignore[type-abstract]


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
