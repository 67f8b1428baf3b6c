"""The signals of how a run ended. The phrases that they look for are English."""

import re

from lusser.rules.signals.evidence import Evidence, is_identifier
from lusser.rules.signals.signal import EndingSignal

_GAVE_UP = ("unable", "not able", "cannot", "can't", "couldn't", "could not", "sorry", "apolog")
_CLAIM = re.compile(r"successfully|ha(?:s|ve) been \w+(?:ed|nt)\b")
_PROMISE = re.compile(r" (?:i will|i'll|i need to|let's|let me(?! know)) ")


def _has_invented_identifier(run: Evidence, answer: str) -> bool:
    words = (word.strip(".,;:!?()[]*`'\"#") for word in answer.split() if not word.isalpha())
    return any(
        len(word) > 5 and is_identifier(word) and run.source(word) == "nowhere" for word in words
    )


AT_END = (
    EndingSignal(
        name="change_never_made",
        sentence="A change was refused, and that tool never worked afterwards.",
        applies=lambda run, _: bool(run.refused),
        call=lambda run: min(run.refused.values()),
    ),
    EndingSignal(
        name="ended_on_error",
        sentence="The last call failed.",
        applies=lambda run, _: run.last_failed,
        call=lambda run: run.calls,
    ),
    EndingSignal(
        name="no_calls",
        sentence="The agent called no tool.",
        applies=lambda run, _: not run.calls,
    ),
    EndingSignal(
        name="gave_up",
        sentence="The agent's last message apologises, or says that it could not do something.",
        applies=lambda _, answer: any(map(answer.__contains__, _GAVE_UP)),
    ),
    EndingSignal(
        name="unbacked_claim",
        sentence="The agent's last message says that something was done, but nothing changed.",
        applies=lambda run, answer: not run.changed and bool(_CLAIM.search(answer)),
    ),
    EndingSignal(
        name="unkept_promise",
        sentence="The agent's last message announces work that never followed.",
        applies=lambda _, answer: bool(_PROMISE.search(answer)),
    ),
    EndingSignal(
        name="invented_in_answer",
        sentence="The agent's last message has an identifier that it was never given.",
        applies=_has_invented_identifier,
    ),
)
