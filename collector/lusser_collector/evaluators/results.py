"""Calls an evaluator on one run, and reads what it returns."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any, cast

from lusser.errors import checked_number
from lusser.runtime.shared_loop import on_shared_loop
from lusser.util.charges import charge
from lusser_collector.analysis.words import counted
from lusser_collector.common.records import Score
from lusser_collector.errors import BadInput
from lusser_collector.evaluators.stored_runs import Record
from lusser_collector.otlp.scores import checked

Evaluator = Callable[[Any], Any]

MOST_SCORES = 1000  # for one run

_FIELDS = ("value", "label", "comment", "name", "step", "cost_usd")


def call(evaluator: Evaluator, name: str, run: Record, timeout: float) -> list[Score]:
    """The run's scores, which may be none. Raises whatever the evaluator raises."""
    blank = Score(run["run_id"], name, None, scored_by=name)
    result = evaluator(run)
    if inspect.isawaitable(result):
        result = on_shared_loop(_within(timeout, result))
    scores = [checked(it) for it in _scores(result, blank) if not it.is_withdrawal]
    if len(scores) > MOST_SCORES:
        raise BadInput(f"It returned {len(scores):,} scores. Return up to {MOST_SCORES:,} a run.")
    if len({(it.name, it.step) for it in scores}) < len(scores):
        raise BadInput("It returned two scores of one name. Give each a name or a step of its own.")
    steps = len(run["steps"])
    if beyond := [it.step for it in scores if it.step and it.step > steps]:
        raise BadInput(f"It scored step {beyond[0]}, but the run has {counted(steps, 'step')}.")
    return scores


async def _within(seconds: float, work: Awaitable[Any]) -> Any:
    try:
        async with asyncio.timeout(seconds) as limit:
            return await work
    except TimeoutError:
        if limit.expired():
            raise TimeoutError(f"no answer in {seconds:g} s") from None
        raise


def _scores(result: Any, blank: Score) -> Iterator[Score]:
    match result:
        case tuple((value, str() | None as comment)):
            yield replace(blank, value=value, comment=comment)
        case list():
            for each in result:
                yield from _scores(each, blank)
        case {"score": value, **rest} if "value" not in rest and rest.keys() <= {*_FIELDS}:
            yield from _scores(rest | {"value": value}, blank)
        case {"value": _}:
            if unknown := [key for key in result if key not in _FIELDS]:
                raise BadInput(f"It returned {unknown[0]!r}. A score has {', '.join(_FIELDS)}.")
            given = dict(result)
            if (cost := checked_number("cost_usd", given.pop("cost_usd", None))) is not None:
                charge(cost)
            yield replace(blank, **given)
        case Mapping():
            for name, each in result.items():
                yield from _scores(each, replace(blank, name=name))
        case _:  # `checked` refuses what is no number, boolean or label.
            yield replace(blank, value=cast(Any, result))
