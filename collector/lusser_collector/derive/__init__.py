"""From spans and verdicts to messages, steps, model calls and runs.

Everything here is a pure function of a set of whole traces, which is why the order in which
spans arrive, and how often, cannot matter.

There is one known exception. A trace that only repeats another's model call is no run. If that
other call is later replaced by a different span with the same id, the trace stays out until a
rebuild.

- Calls that a model asked for together are steps in the model's order, unless a sub-agent's steps
  lie between.
- A call with no span, which an error or the next request answers, is a step with no latency. With
  content switched off, it is a step only if an error or the list of tools shows it.
- A failed call that is tried again under the same id, with no model call between, is one step.
- A cancelled call is `outcome_unknown`.
- Calls whose arguments were left out, or redacted by their sender, never count as a loop.
- Tokens of 0 in and 0 out are unknown.
- An agent that ends on a model's error, and has no status of its own, has failed.
"""

import logging
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from lusser_collector.common.records import Score, Span, Verdict
from lusser_collector.derive.messages import MessageRow, exchanges, message_rows, whole_conversation
from lusser_collector.derive.model_calls import ModelCallRow, model_call_rows, without_duplicates
from lusser_collector.derive.run import AssembledRun, assemble
from lusser_collector.derive.scores import Place, place_scores
from lusser_collector.derive.signals import observe
from lusser_collector.derive.steps import StepRow, step_rows
from lusser_collector.derive.summary import RunRow, run_row
from lusser_collector.derive.tree import group_into_runs
from lusser_collector.derive.unread import UnreadRow, unread_rows

# Raise this when a change here or in a dialect gives other rows. Stored runs are then derived anew.
VERSION = 2

log = logging.getLogger("lusser.collector")


@dataclass
class Derived:
    steps: list[StepRow] = field(default_factory=list)
    model_calls: list[ModelCallRow] = field(default_factory=list)
    runs: list[RunRow] = field(default_factory=list)
    messages: list[MessageRow] = field(default_factory=list)
    unread: list[UnreadRow] = field(default_factory=list)
    failed: dict[str, str] = field(default_factory=dict)  # run id -> why it has no rows
    run_of: dict[str, str] = field(default_factory=dict)  # trace id -> its only run's id
    places: dict[Score, Place] = field(default_factory=dict)


def derive(
    spans: Iterable[Span], verdicts: Iterable[Verdict] = (), scores: Iterable[Score] = ()
) -> Derived:
    groups, only_runs = group_into_runs(spans)
    derived = Derived(run_of=only_runs)
    judged = defaultdict(list)
    for verdict in verdicts:
        judged[only_runs.get(verdict.run_id, verdict.run_id)].append(verdict)
    runs: list[AssembledRun] = []
    for run_id, nodes in groups.items():
        try:
            if run := assemble(run_id, nodes):
                runs.append(run)
            else:
                derived.unread += unread_rows(run_id, nodes, None)
        except Exception as error:  # one odd run must not cost the others; its spans are kept
            log.exception("Could not read run %r. Its spans are stored.", run_id)
            derived.failed[run_id] = _reason(error)
    derived.places = place_scores(scores, runs, only_runs)
    for run in without_duplicates(runs):
        try:
            steps, calls = step_rows(run), model_call_rows(run)
            turns = list(exchanges(run.model_calls))
            entries = whole_conversation(run, turns)
            observed = observe(run, steps, turns, entries)
            unread = unread_rows(run.run_id, run.nodes, run)
            derived.runs.append(run_row(run, steps, calls, observed, judged.get(run.run_id, ())))
        except Exception as error:
            log.exception("Could not summarise run %r. Its spans are stored.", run.run_id)
            derived.failed[run.run_id] = _reason(error)
            continue
        derived.unread += unread
        derived.steps += steps
        derived.model_calls += calls
        derived.messages += message_rows(run.run_id, entries)
    return derived


def _reason(error: Exception) -> str:
    return " ".join(f"{type(error).__name__}: {error}"[:200].split()).removesuffix(":")
