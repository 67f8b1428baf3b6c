"""Records a verdict, a score or an answer to a request.

A Streamlit button acts on whatever its script last drew, with the rights of that time. So a
decision is an HTTP request instead (assets/decisions.js): it names what was on screen, and the
middleware identifies its sender anew. Sending the same decision twice records it once.
"""

import threading
from dataclasses import replace
from datetime import timedelta
from typing import Annotated, Literal, NamedTuple

import msgspec

from lusser import Approval, LusserError, Principal
from lusser_collector import History
from lusser_collector.analysis.decisions import answers
from lusser_collector.analysis.verdicts import own_verdict, withdraw
from lusser_collector.analysis.words import counted
from lusser_collector.client import connect
from lusser_collector.common.records import Score, Verdict
from lusser_collector.errors import BadInput
from lusser_collector.importers.scores import read_value
from lusser_dashboard.calls import call
from lusser_dashboard.context import PageContext, renew_answers
from lusser_dashboard.markup import Content
from lusser_dashboard.parts import clip, parsed

MOST_NOTE = 2000

Note = Annotated[str, msgspec.Meta(max_length=MOST_NOTE)]


class RunDecision(msgspec.Struct, tag="run"):
    id: str
    choice: Literal["success", "failure", "undo", "next"]
    note: Note = ""
    judged_at: str = ""  # of the verdict that Undo was drawn beside


class RequestDecision(msgspec.Struct, tag="request"):
    id: str
    choice: Literal["approved", "rejected", "happened", "did not happen"]
    reason: Note = ""
    result: str = ""


class ScoreDecision(msgspec.Struct, tag="score"):
    id: str
    choice: Literal["score", "remove"]
    score: Note = ""  # its name; Streamlit's sanitiser unnames an input that is called "name"
    value: Note = ""
    step: Note = ""
    comment: Note = ""


class ScoreRemoval(ScoreDecision, tag="score removal"):
    """A type of its own, because the browser tells a run's forms apart by their type."""


class Outcome(NamedTuple):
    message: Content
    is_final: bool = True  # whether the person is done with the form, and with what they typed


_decoder = msgspec.json.Decoder(RunDecision | RequestDecision | ScoreDecision | ScoreRemoval)
_judging = threading.Lock()  # Two tabs must not both find that their user has no verdict yet.


def decide(context: PageContext, body: bytes) -> Outcome:
    try:
        decision = _decoder.decode(body)
    except msgspec.DecodeError as error:
        raise BadInput(f"That is not a decision ({error}). Reload the page.") from None
    if isinstance(decision, RequestDecision):
        return _answer(context, decision)
    with _judging:
        try:
            if isinstance(decision, ScoreDecision):
                return _score(context, decision)
            return _judge(context, decision)
        finally:
            renew_answers()


def _judge(context: PageContext, decision: RunDecision) -> Outcome:
    history, name = context.history, context.reviewer.name
    note, run = decision.note.strip() or None, f"run {clip(decision.id, 60)}"
    own = own_verdict(history, decision.id, name)
    if decision.choice == "undo":
        if own and own.judged_at.isoformat() == decision.judged_at:
            withdraw(history, own)
        elif own:
            raise BadInput(f"You have another verdict on {run}. Look at it before you undo it.")
        return Outcome(f"Undid your verdict on {run}.", is_final=False)
    if decision.choice == "next":
        if not own:
            return Outcome("Press S for a success, or F for a failure.", is_final=False)
        _save_note(history, own, note)
        return Outcome(f"Marked {run} as a {_word(own)}{(note and ', with your note') or ''}.")
    success = decision.choice == "success"
    if not own:
        history.judge(decision.id, success, source="person", judged_by=name, note=note)
    elif own.success != success:
        raise BadInput(f"You have already marked {run} as a {_word(own)}. Undo that first.")
    else:
        _save_note(history, own, note)
    return Outcome(f"Marked {run} as a {decision.choice}.", is_final=False)


def _save_note(history: History, own: Verdict, note: str | None) -> None:
    """An empty field erases no note, which another tab may have saved meanwhile.

    The verdict keeps its place in time, so a note cannot make it outrank a later one.
    """
    if note and note != own.note:
        just_after = own.judged_at + timedelta(microseconds=1)
        withdraw(history, own, replace(own, judged_at=just_after, note=note))


def _word(verdict: Verdict) -> str:
    return "success" if verdict.success else "failure"


def _score(context: PageContext, decision: ScoreDecision) -> Outcome:
    """A score replaces the reviewer's earlier one of that name. Without a value, it removes it."""
    by, name, step = context.reviewer.name, decision.score.strip(), decision.step.strip()
    [run] = context.history.run(decision.id).to_pylist()
    value = None
    if decision.choice == "score":
        if (value := read_value(decision.value)) is None or not name:
            raise BadInput("A score needs a name, and a number, true, false or a label.")
        if step and not (step.isdecimal() and 1 <= int(step) <= run["total_steps"]):
            steps = counted(run["total_steps"], "step")
            raise BadInput(f"This run has {steps}. Give the number of one, or leave Step empty.")
    score = Score(
        run["run_id"],
        name,
        value,
        comment=decision.comment.strip() or None,
        step=int(step) if step.isdecimal() else None,
        source="person",
        scored_by=by,
    )
    with connect(token=context.user.token) as connection:
        connection.score([score])
    verb = "Removed" if value is None else "Saved"
    return Outcome(f"{verb} your score {clip(name, 60)} on run {clip(decision.id, 60)}.")


def _answer(context: PageContext, decision: RequestDecision) -> Outcome:
    user, approvals, choice = context.reviewer, context.approvals, decision.choice
    request = approvals.get(decision.id)
    # The owner has every role, as on the command line, because they could edit the ledger.
    by = Principal(user.name, [*filter(None, [request.role] if user.is_owner else user.roles)])
    reason = decision.reason.strip() or None
    try:
        if choice in ("approved", "rejected"):
            record = approvals.approve if choice == "approved" else approvals.reject
            record(request.id, by=by, reason=reason)
        else:
            happened = choice == "happened"
            result = parsed(decision.result.strip()) if happened else None
            approvals.settle(request.id, happened=happened, by=by, result=result, reason=reason)
    except LusserError:
        if not _has_answer(approvals.get(request.id), choice, user.name):
            raise
    verb = choice.title() if choice in ("approved", "rejected") else f"Settled that this {choice}:"
    return Outcome([verb, " ", call(request.tool, request.arguments)])


def _has_answer(request: Approval, choice: str, name: str) -> bool:
    return any((each["answer"], each["by"]) == (choice, name) for each in answers(request))
