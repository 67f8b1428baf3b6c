"""Answers a trial's calls from its case, and notes where they depart from it."""

import copy
import json
import threading
from collections.abc import Collection, Iterable
from typing import Any

from lusser.cases.records import ANY, CaseRecord, RecordedCall
from lusser.context.call import Call
from lusser.context.outcomes import Outcome, failed
from lusser.redaction.truncation import cut_text
from lusser.steps import Step
from lusser.util.values import canonical, to_json

_NO_RECORD = "This is a test, which has no result for this call. Nothing ran."
_LONGEST_ARGUMENTS = 1000
_DRAFT = "The case is a draft. Check its effects, and then delete its line `draft: true`."
_REFUSALS = {
    "unknown_tool": "The agent has no such tool.",
    "invalid_arguments": "A call to it had invalid arguments.",
    "permission_denied": "A call to it was denied. A case has no roles, so give the principal.",
    "idempotency_conflict": "A call to it had the idempotency key of another.",
    "loop": "A call to it was refused as a loop.",
}


class CaseReplay:
    def __init__(self, record: CaseRecord, live: Collection[str]) -> None:
        self.live = live
        self._unused = [*record.calls]
        self._expected = [effect for effect in record.effects if effect.tool not in live]
        self._used: list[RecordedCall] = []  # the latest first
        self._made: list[RecordedCall] = []
        self._earlier = [it for it in reversed(record.history) if isinstance(it, RecordedCall)]
        self._problems = [_DRAFT] if record.draft else []
        self._refusals: dict[str, str] = {}  # by tool
        self._lock = threading.Lock()  # Frameworks make parallel calls in threads.

    def answer(self, call: Call) -> Outcome | None:
        if call.name in self.live:
            return None
        with self._lock:
            found = self._find(call)
            if isinstance(found, str):
                self._problems.append(f"{_show(call.name, call.arguments.redacted())} {found}")
                return failed("tool_error", _NO_RECORD)
        if found.error is not None:
            return failed(found.failure, found.error)
        return Outcome("ok", copy.deepcopy(found.result))

    def note(self, step: Step) -> None:
        """A call that a guard refuses never gets to `answer`, but may explain a missing effect."""
        if step.failure in _REFUSALS:
            self._refusals[step.tool] = _REFUSALS[step.failure]

    def problems(self) -> list[str]:
        """Why the case fails, in sentences. Ask once the agent is done."""
        with self._lock:
            missing = (_missing(it, self._refusals.get(it.tool)) for it in self._expected)
            return [*dict.fromkeys(self._problems), *missing]

    def _find(self, call: Call) -> RecordedCall | str:
        """The record that answers the call, or the end of a sentence on why none does."""
        if found := _take(self._unused, call):
            self._used.insert(0, found)
        elif found := _take(self._expected, call):
            self._made.append(found)
        elif _best(self._made, call):
            return "was called more often than the case expects."
        else:
            found = _best(self._used, call) or _best(self._earlier if call.read_only else (), call)
        if found is None and call.read_only:
            return "has no record. If the agent may ask it, add it to the case's calls."
        if found is None:
            return "was called, and the case does not expect it."
        if found.error is None and not found.has_result:
            return "has no recorded result. Add one to the case."
        return found


def _take(records: list[RecordedCall], call: Call) -> RecordedCall | None:
    found = _best(records, call)
    if found:
        del records[next(at for at, record in enumerate(records) if record is found)]
    return found


def _best(records: Iterable[RecordedCall], call: Call) -> RecordedCall | None:
    """The first record that fits. One that names a value goes before one that takes any."""
    defaults = call.tool._schema.defaults if call.known else {}

    def whole(arguments: Any) -> Any:
        return defaults | arguments if isinstance(arguments, dict) else arguments

    given = whole(json.loads(to_json(call.arguments.given)))
    redacted = whole(json.loads(call.arguments.redacted()))
    fitting = (
        record
        for record in records
        if record.tool == call.name and _fits(whole(record.arguments), given, redacted)
    )
    return min(fitting, key=_vagueness, default=None)


def _vagueness(record: RecordedCall) -> tuple[bool, int]:
    return record.arguments == ANY, to_json(record.arguments).count(ANY)


def _fits(wanted: Any, given: Any, redacted: Any) -> bool:
    """A saved value is redacted, and an edited one may not be. Null is the same as absent."""
    if wanted == ANY or canonical(wanted) in (canonical(given), canonical(redacted)):
        return True
    if isinstance(wanted, list) and isinstance(given, list) and len(wanted) == len(given):
        wanted, given, redacted = map(_by_key, (wanted, given, redacted))
    if not (isinstance(wanted, dict) and isinstance(given, dict)):
        return False
    shown = given | _by_key(redacted)
    return all(_fits(wanted.get(key), given.get(key), shown.get(key)) for key in wanted | given)


def _by_key(value: Any) -> dict[Any, Any]:
    if isinstance(value, list):
        return dict(enumerate(value))
    return value if isinstance(value, dict) else {}


def _missing(effect: RecordedCall, refusal: str | None) -> str:
    expected = f"{_show(effect.tool, to_json(effect.arguments))} is expected"
    if refusal:
        return f"{expected}, and did not get past the guards. {refusal}"
    told = f"{expected}, and was not called."
    if effect.inside:
        told += (
            f" The tool {effect.inside} called it: list that tool in live=, or drop this effect."
        )
    return told


def _show(tool: str, arguments: str) -> str:
    """In one order of keys, so that a call is easy to compare with the one that was expected."""
    ordered = json.dumps(json.loads(arguments), ensure_ascii=False, sort_keys=True)
    return f"{tool}({cut_text(ordered, _LONGEST_ARGUMENTS)})"
