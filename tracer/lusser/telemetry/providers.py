"""Lusser's own tracer providers, which follow the environment and never touch the global one."""

import atexit
import logging
import os
import random
import threading
import weakref
from functools import lru_cache
from typing import Any

from opentelemetry.sdk.resources import SERVICE_NAME, Resource
from opentelemetry.sdk.trace import SpanLimits, TracerProvider
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator
from opentelemetry.sdk.trace.sampling import ALWAYS_ON

from lusser import redaction
from lusser.telemetry.endpoints import endpoint_settings, named_endpoints
from lusser.telemetry.exporter import Exporter
from lusser.telemetry.spool import Spool
from lusser.telemetry.writer import DiskSpanProcessor
from lusser.util.home import find_home

_SETTINGS = ("LUSSER_HOME", "OTEL_SERVICE_NAME", "OTEL_RESOURCE_ATTRIBUTES", "OTEL_SDK_DISABLED")
_NO_LIMITS = SpanLimits(*[SpanLimits.UNSET] * 8)

_log = logging.getLogger("lusser")
_lock = threading.RLock()
_random = random.Random()
_current: "_Route | None" = None
# An open run keeps its writer alive after the settings have changed.
_writers: "weakref.WeakValueDictionary[int, DiskSpanProcessor]" = weakref.WeakValueDictionary()


class _Ids(RandomIdGenerator):
    """The SDK takes ids from the global `random`, so a program that seeds it would repeat them."""

    def generate_span_id(self) -> int:
        return _random.getrandbits(64) or 1

    def generate_trace_id(self) -> int:
        return _random.getrandbits(128) or 1


class _Route:
    """The writer and the providers for one set of settings."""

    def __init__(self, settings: tuple[Any, ...]) -> None:
        self.settings = settings
        home = find_home()
        exporters = [Exporter(home, endpoint) for endpoint in named_endpoints(settings[0])]
        self.writer = DiskSpanProcessor(exporters or [Spool(home)])
        self.provider = lru_cache(maxsize=256)(self._make_provider)
        _writers[id(self.writer)] = self.writer
        if os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true":
            _log.warning("OTEL_SDK_DISABLED is true, so no run is recorded. Unset it to record.")

    def _make_provider(self, service_name: str | None) -> TracerProvider:
        attributes = dict(Resource.create().attributes)
        if service_name and str(attributes[SERVICE_NAME]).startswith("unknown_service"):
            attributes[SERVICE_NAME] = service_name
        redactor = redaction.current()
        made = TracerProvider(
            sampler=ALWAYS_ON,
            resource=Resource({name: redactor.field(name, v) for name, v in attributes.items()}),
            shutdown_on_exit=False,
            id_generator=_Ids(),
            span_limits=_NO_LIMITS,
        )
        made.add_span_processor(self.writer)
        return made


def provider(service_name: str | None = None) -> TracerProvider:
    global _current
    settings = (endpoint_settings(), *map(os.environ.get, _SETTINGS))
    with _lock:
        if _current is None or _current.settings != settings:
            if _current:
                _current.writer.retire()
            _current = _Route(settings)
        return _current.provider(service_name)


def flush() -> None:
    for writer in _live_writers():
        writer.force_flush()


def _live_writers() -> list[DiskSpanProcessor]:
    with _lock:
        return list(_writers.values())


@atexit.register
def _finish() -> None:
    for writer in _live_writers():
        writer.finish()


def _reset_after_fork() -> None:
    global _lock
    _lock = threading.RLock()
    _random.seed()
    for writer in _live_writers():
        writer.reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_after_fork)
