"""What a flag consists of, and what its rule may look at."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Literal


@dataclass(slots=True, kw_only=True)
class StepFacts:
    """What both the tracer and the collector know about a step. A verdict is never part of it."""

    tool: str
    status: str
    failure: str | None
    attempts: int
    latency_ms: float | None
    low_confidence: bool
    read_only: bool
    is_loop: bool  # by the rule in `lusser.rules.loops`
    expected_tools: Collection[str] | None  # the run's; None when the run named none


@dataclass(frozen=True, kw_only=True)
class Flag:
    name: str  # in `flags`, `--flag`, the dashboard's labels and the metrics
    applies: Callable[[StepFacts], bool]
    explanation: str | None  # a sentence on the step's page
    summary: str  # a clause in a run's `why`; it may hold "{steps}", as in "2 steps"
    count_column: str | None = None  # the column of `runs` that gives the number in "{steps}"
    priority: int = 0  # a run's `why` starts with the highest
    tone: Literal["warn", "bad"] = "warn"  # the label's colour in the dashboard
