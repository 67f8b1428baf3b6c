"""The trial that is under way, so that the runs which the application opens become part of it."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from lusser.context.run import RunContext

# Not a context variable: a thread that lost it would run a case's tools for real.
_active: RunContext | None = None
one_at_a_time = threading.RLock()


@contextmanager
def under_way(trial: RunContext) -> Iterator[None]:
    """The caller holds `one_at_a_time`."""
    global _active
    outer, _active = _active, trial
    try:
        yield
    finally:
        _active = outer


def joining(own: RunContext) -> RunContext:
    """The context for a new run. A trial takes in its executor's runs, and a case takes in all."""
    trial = _active
    if trial is None or not (trial.state.replay or trial.executor is own.executor):
        return own
    trial.state.adopt_limits(own.state)
    trial.recorder.sensitive.update(*(tool.sensitive for tool in own.tools.values()))
    if trial.executor is own.executor:
        return replace(trial, agent=own.agent, within_trial=True)
    return replace(own, state=trial.state, recorder=trial.recorder, within_trial=True)
