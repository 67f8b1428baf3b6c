"""A span that has its id now, and is made later."""

import os
import random
import threading
from collections.abc import Callable
from contextvars import ContextVar

from opentelemetry.context import Context
from opentelemetry.trace import (
    INVALID_SPAN,
    NonRecordingSpan,
    Span,
    SpanContext,
    TraceFlags,
    set_span_in_context,
)

from lusser.telemetry.span_proxy import SpanProxy

_reserved_id: ContextVar[int] = ContextVar("lusser_span_id", default=0)
_SAMPLED = TraceFlags(TraceFlags.SAMPLED)
_ids = random.Random()  # not the global one, which a program may seed
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_ids.seed)


def next_span_id() -> int:
    return _reserved_id.get() or _ids.getrandbits(64) or 1


class Draft(SpanProxy):
    """It can be a parent as it is. Any other use makes the real span on the spot."""

    def __init__(self, parent: SpanContext, start: Callable[[Context], Span | None]) -> None:
        self._context = SpanContext(
            parent.trace_id, next_span_id(), False, _SAMPLED, parent.trace_state
        )
        self._parent, self._start = parent, start
        self._span: Span | None = None
        self._lock = threading.RLock()

    def get_span_context(self) -> SpanContext:
        return self._context

    def _real(self) -> Span:
        with self._lock:
            if self._span is None:
                token = _reserved_id.set(self._context.span_id)
                try:
                    parent = set_span_in_context(NonRecordingSpan(self._parent), Context())
                    self._span = self._start(parent) or INVALID_SPAN
                finally:
                    _reserved_id.reset(token)
                del self._start  # It holds the call, which holds this.
            return self._span
