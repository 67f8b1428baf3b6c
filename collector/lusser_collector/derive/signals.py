"""Finds a run's signals, by going through what its agent was told and did, in order.

No value counts as invented unless the user's request and the results of earlier look-ups were
recorded. The text is redacted, so one e-mail address cannot be told from another.
"""

from typing import NamedTuple

from lusser.rules.signals import SIGNALS, Evidence, call_signals, ending_signals
from lusser_collector.derive.digest import Attempt, Digest, digest_of
from lusser_collector.derive.messages import Exchange, is_nested, steps_after
from lusser_collector.derive.outcome import own_nodes, read_ending
from lusser_collector.derive.run import AssembledRun
from lusser_collector.derive.steps import StepRow
from lusser_collector.derive.transcript import Entry
from lusser_collector.derive.tree import ToolNode
from lusser_collector.dialects.values import parsed


class Observed(NamedTuple):
    signals: list[str]
    digest: Digest


def observe(
    run: AssembledRun, rows: list[StepRow], turns: list[Exchange], entries: list[Entry]
) -> Observed:
    """Also fills each step's `signals`. `entries` is the run's whole conversation."""
    evidence = Evidence()
    asked = [entry.content for entry in entries if entry.role == "user"]
    if not any(entry.role == "user" for turn in turns for entry in turn.inputs):
        for request in asked[:1]:
            evidence.hear("user", request)
    attempts = _replay(evidence, run, rows, turns)
    answers = (it.content for it in reversed(entries) if it.role == "assistant" and it.is_text)
    answer = next(answers, "")

    waits = any(row["status"] == "waiting" for row in rows)
    outcome = read_ending(run, own_nodes(run), step_waits=waits).outcome
    has_ended = outcome not in ("running", "waiting")
    ending = ending_signals(evidence, answer) if has_ended else {}
    recorded = [row for row in rows if row["status"] != "waiting"]
    step_of = {name: recorded[call - 1]["step"] for name, call in ending.items() if call}
    for name, step in step_of.items():
        attempts[step - 1].signals.append(name)
    found = set(ending).union(*[attempt.signals for attempt in attempts])
    signals = [name for name in SIGNALS if name in found] if found else []
    digest = digest_of(
        attempts,
        signals,
        asked=asked[_earlier_requests(turns) :],
        answer=answer,
        error_step=step_of.get("change_never_made") or step_of.get("ended_on_error"),
        has_ended=has_ended,
    )
    return Observed(signals, digest)


def _replay(
    evidence: Evidence, run: AssembledRun, rows: list[StepRow], turns: list[Exchange]
) -> list[Attempt]:
    groups = steps_after([turn.call for turn in turns], run.steps) if turns else [run.steps]
    attempts: list[Attempt] = []
    has_results = True  # whether every step so far has its own result
    for at, steps in enumerate(groups):
        unheard = False  # a look-up whose result may yet come as a message
        for entry in turns[at].inputs if turns else ():
            if entry.role != "tool" or not attempts or not has_results:
                evidence.hear(entry.role, entry.content)
        for step in steps:
            row = rows[len(attempts)]
            if unheard and not turns:
                evidence.miss()
            attempts.append(_attempt(evidence, step, row))
            if row["result"] is None and row["status"] == "ok":
                has_results, unheard = False, unheard or row["read_only"]
        following = turns[at + 1].inputs if at + 1 < len(turns) else ()
        if unheard and not any(entry.role == "tool" for entry in following):
            evidence.miss()
    return attempts


def _attempt(evidence: Evidence, step: ToolNode, row: StepRow) -> Attempt:
    arguments = parsed(row["arguments"] or "{}")
    call = evidence.check(row["tool"], arguments, read_only=row["read_only"])
    # `same_call` knows when redacted or unrecorded arguments differed, and which tools poll.
    if call.repeated and not (row["same_call"] or 0) > 1:
        call.repeated = bool(row["same_call"] and row["arguments"]) and "redacted" not in call.key
    # A tool's own code chose the arguments of a nested call, so they say nothing of the agent.
    row["signals"] = [] if is_nested(step) else call_signals(call)
    if row["status"] == "waiting":
        return Attempt(call, False, row["signals"])
    failed, answer = row["status"] == "failed", row["result"] or row["error"] or ""
    worked = evidence.record(call, row["result"], failed=failed)
    evidence.hear("tool", evidence.without_guesses(call, answer, failed=failed))
    return Attempt(call, worked and not row["replayed"], row["signals"])


def _earlier_requests(turns: list[Exchange]) -> int:
    """How many of the user's messages were answered before this run, in earlier turns."""
    seen = answered = 0
    for entry in turns[0].inputs if turns else ():
        if entry.role == "user":
            seen += 1
        elif entry.role == "assistant":
            answered = seen
    return answered if answered < seen else 0
