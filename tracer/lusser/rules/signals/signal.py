"""What a signal consists of."""

from collections.abc import Callable
from dataclasses import dataclass

from lusser.rules.signals.evidence import CallFacts, Evidence


@dataclass(frozen=True, kw_only=True)
class Signal:
    name: str  # in `steps.signals` and `runs.signals`
    sentence: str  # in a run's reasons
    weak: bool = False  # Good runs have a weak signal often, so it makes no step suspect.


@dataclass(frozen=True, kw_only=True)
class CallSignal(Signal):
    """A signal that is known before the call runs."""

    applies: Callable[[CallFacts], bool]
    confidence: float  # the share of its confidence that the step keeps; a judgement, not a fit


@dataclass(frozen=True, kw_only=True)
class EndingSignal(Signal):
    """A signal of how the run ended. Its rule also gets the agent's last message, in lower case."""

    applies: Callable[[Evidence, str], bool]
    call: Callable[[Evidence], int | None] = lambda _: None  # the call that it concerns, from 1
