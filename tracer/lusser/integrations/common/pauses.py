"""The calls of a run that the framework holds paused, remembered across processes."""

import hashlib
import json
from collections.abc import Iterable
from contextlib import suppress
from typing import Any
from uuid import uuid4

from lusser.context.run import RunContext
from lusser.ledger import requests
from lusser.ledger import runs as ledger_runs
from lusser.ledger.entries import Entry
from lusser.steps import Step
from lusser.util.values import canonical, to_json

_PREFIX = "call "  # separates pauses from the digests in `RunState.steps`


class Pauses:
    """A pause is known by a key, not by its call's id: providers repeat ids, or send none."""

    def __init__(self, run: RunContext) -> None:
        self._state = run.state

    def key_of(self, call_id: str | None, tool: str, arguments: Any) -> str:
        """`arguments` are as the model wrote them."""
        if self.step_of(str(call_id)):  # Release 0.1 kept a pause under its call's id alone.
            return str(call_id)
        with suppress(ValueError, TypeError, RecursionError):
            given = json.loads(arguments.strip() or "{}") if type(arguments) is str else arguments
            arguments = canonical(given or {})
        call = to_json([call_id, tool, arguments])
        return hashlib.sha256(call.encode(errors="surrogatepass")).hexdigest()

    def held(self) -> set[str]:
        paused = (key for key, step in self._state.steps.copy().items() if step)
        return {key.removeprefix(_PREFIX) for key in paused if key.startswith(_PREFIX)}

    def step_of(self, key: str) -> int:
        """0 unless the call is paused."""
        return self._state.steps.get(_PREFIX + key, 0)

    def has_entry(self, key: str) -> bool:
        """Whether the ledger holds anything about this pause. A plain tool's has nothing there."""
        names = self._state.steps.copy()
        return any(n.startswith(f"asked {key} ") and not n.endswith(" None") for n in names)

    def any_ever_held(self) -> bool:
        return any(name.startswith(_PREFIX) for name in self._state.steps.copy())

    def ever_held(self, key: str, call_id: str | None) -> bool:
        return any(f"{_PREFIX}{name}" in self._state.steps for name in (key, call_id))

    def begin(self, key: str, step: Step) -> None:
        self._state.steps[_PREFIX + key] = step.step
        # Identical calls share one request, which bears only the first one's id.
        self._state.steps[f"asked {key} {step.approval_id}"] = step.step
        self._state.waiting.add(_PREFIX + key)

    def save(self, key: str) -> None:
        """The framework may save its pause, and the process die, before the run's block ends."""
        pause = {name: step for name, step in self._state.steps.copy().items() if key in name}
        ledger_runs.leave(self._state.ledger(), self._state.run_id, {"ledgered": pause})

    def end(self, key: str, step: int) -> None:
        """The call has ended, so the run waits for no other pause of its step either.

        Such a pause was dropped, or is of an identical call that may still be resumed.
        """
        for other in self.held():
            if other == key or self.step_of(other) == step:
                self._state.waiting.discard(_PREFIX + other)
        if self.step_of(key):
            self._state.steps[_PREFIX + key] = 0  # The ledger would restore a deleted key.

    def withdraw_request(self, key: str, call_id: str | None) -> None:
        """Withdraw the pause's request if it is still pending."""
        entry = self.entry_of(key)
        if entry and entry.state == "pending" and entry.call_id == call_id:
            note = "The call went on without this request."  # with edited arguments, say
            requests.withdraw(self._state.ledger(), entry.id, note)

    def entry_of(self, key: str) -> Entry | None:
        """The paused call's request or claim, or the claim of a call that it waits behind."""
        entries = requests.find(self._state.ledger(), everything=True, run_id=self._state.run_id)
        ours = [entry for entry in entries if f"asked {key} {entry.id}" in self._state.steps]
        return max(ours, key=lambda entry: (entry.state == "pending", entry.turn), default=None)


def distinct_ids(ids: Iterable[str | None]) -> list[str]:
    """The ids of one reply's calls, with a new id in place of each empty or repeated one."""
    distinct: list[str] = []
    for given in ids:
        distinct.append(given if given and given not in distinct else f"call_{uuid4().hex[:24]}")
    return distinct
