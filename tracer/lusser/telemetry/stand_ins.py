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
