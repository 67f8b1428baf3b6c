"""Signals: facts about one run that make failure more likely, and that need no verdict.

To add one, write its rule in `before_call.py` or `at_end.py`.
"""

from math import prod

from lusser.rules.signals.at_end import AT_END
from lusser.rules.signals.before_call import BEFORE_CALL
from lusser.rules.signals.evidence import MAX_VALUE, CallFacts, Evidence
from lusser.rules.signals.signal import Signal

__all__ = [
    "MAX_VALUE",
    "SIGNALS",
    "CallFacts",
    "Evidence",
    "Signal",
    "call_signals",
    "confidence_of",
    "ending_signals",
]

# By name, in the order in which steps and runs list them.
SIGNALS: dict[str, Signal] = {signal.name: signal for signal in (*BEFORE_CALL, *AT_END)}
_MAX_ANSWER = 400


def call_signals(call: CallFacts) -> list[str]:
    """The signals of a call that has not run yet."""
    return [signal.name for signal in BEFORE_CALL if signal.applies(call)]


def confidence_of(signals: list[str]) -> float:
    """1 for a call with no signal, and less with each. This is a ranking, not a probability."""
    return prod((signal.confidence for signal in BEFORE_CALL if signal.name in signals), start=1.0)


def ending_signals(evidence: Evidence, answer: str) -> dict[str, int | None]:
    """The signals of a run that has ended, each with the call that it concerns, counted from 1."""
    text = " " + answer[:_MAX_ANSWER].lower().replace("\u2019", "'").replace("\n", " ")
    return {
        signal.name: signal.call(evidence) for signal in AT_END if signal.applies(evidence, text)
    }
