"""Adds up what an evaluator spends on one run, also when it then raises."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

Charges = list[float | None]  # in US dollars; None for a request of unknown price

_current: ContextVar[Charges | None] = ContextVar("lusser_charges", default=None)


@contextmanager
def charging() -> Iterator[Charges]:
    charges: Charges = []
    token = _current.set(charges)
    try:
        yield charges
    finally:
        _current.reset(token)


def charge(cost_usd: float | None) -> None:
    if (charges := _current.get()) is not None:
        charges.append(cost_usd)
