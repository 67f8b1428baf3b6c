"""Finds the run and the step that each score is about."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from lusser_collector.common.records import Score
from lusser_collector.derive.run import AssembledRun


class Target(NamedTuple):
    """What a scorer named."""

    subject: str  # a run's id or a trace's
    span_id: str | None


class Place(NamedTuple):
    run_id: str
    step: int | None


def place_scores(
    scores: Iterable[Score], runs: Iterable[AssembledRun], only_runs: Mapping[str, str]
) -> dict[Score, Place]:
    """`only_runs` has the run of each trace that holds exactly one."""
    scores = list(scores)
    spans = _places_of_spans(runs) if any(score.span_id for score in scores) else {}
    return {
        score: spans.get(Target(score.run_id, score.span_id))
        or Place(only_runs.get(score.run_id, score.run_id), score.step)
        for score in scores
    }


def _places_of_spans(runs: Iterable[AssembledRun]) -> dict[Target, Place]:
    places = {}
    for run in runs:
        # A step that has no span of its own borrows that of the model call which asked for it.
        of_models = {span.span_id for call in run.model_calls for span in call.sources}
        steps = {
            span.span_id: number
            for number, step in enumerate(run.steps, 1)
            for span in step.sources
            if span.span_id not in of_models
        }
        for span in (node.span for node in run.nodes):
            place = Place(run.run_id, steps.get(span.span_id))
            places[Target(span.trace_id, span.span_id)] = place
            places[Target(run.run_id, span.span_id)] = place
    return places
