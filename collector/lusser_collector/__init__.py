"""Stores an agent's spans, and answers questions about its runs."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lusser_collector.analysis.filter import Filter
    from lusser_collector.history import History

__all__ = ["Filter", "History"]

_MODULES = {"Filter": "analysis.filter", "History": "history"}


def __getattr__(name: str) -> Any:
    # On first use, so that a command which needs neither does not wait for Arrow to load.
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
