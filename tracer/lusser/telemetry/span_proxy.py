"""Spans that forward every call to another span."""

import abc
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from opentelemetry import trace

# A proxy must not be a NonRecordingSpan. Without a global provider, `start_span` returns the
# current span if it has that class, and a library would then write on Lusser's span and end it.
if TYPE_CHECKING:
    from opentelemetry.trace import NonRecordingSpan as _Span  # which has no abstract methods
else:
    _Span = trace.Span


class SpanProxy(_Span):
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
        setattr(SpanProxy, _name, _forward(_name))
abc.update_abstractmethods(SpanProxy)  # type: ignore[type-abstract]


class CurrentRunSpan(SpanProxy):
    """Acts as a run's span until its block ends, and then as the span that was current before.

    When another task closes the block, the context of the task that entered it cannot be restored.
    """

    _ended = False

    def __init__(self, span: trace.Span) -> None:
        before = trace.get_current_span()
        self._inner = span
        self._before: trace.Span = (
            before._before if isinstance(before, CurrentRunSpan) and before._ended else before
        )

    def close(self) -> None:
        self._ended = True

    def _real(self) -> trace.Span:
        return self._before if self._ended else self._inner

    def __repr__(self) -> str:
        return f"CurrentRunSpan({self._inner!r})"
