"""Warnings that come with a query's result, such as runs that could not be derived."""

import logging
import time
from functools import lru_cache
from typing import TYPE_CHECKING

from lusser_collector.common.records import WARNINGS

if TYPE_CHECKING:
    import pyarrow as pa


def warnings_of(answer: "pa.Table") -> list[str]:
    return list((answer.schema.metadata or {}).get(WARNINGS, b"").decode().splitlines())


def logged(answer: "pa.Table") -> "pa.Table":
    """A report asks many queries, so the same warning is logged only once a minute."""
    for warning in warnings_of(answer):
        _log(warning, time.monotonic() // 60)
    return answer


@lru_cache(maxsize=32)
def _log(warning: str, minute: float) -> None:
    logging.getLogger("lusser.collector").warning("%s", warning)
