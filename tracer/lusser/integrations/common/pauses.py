"""The calls of a run that the framework holds paused, remembered across processes."""

from lusser.ledger import requests
from lusser.ledger.entries import Entry
from lusser.runs import Run
from lusser.steps import Step

_PREFIX = "call "  # beside the run's other waiting steps, which go by digest


class Pauses:
    def __init__(self, run: Run) -> None:
        self._state = run._state

    def ids(self) -> set[str]:
        paused = (key for key, step in self._state.steps.copy().items() if step)
        return {key.removeprefix(_PREFIX) for key in paused if key.startswith(_PREFIX)}

    def step_of(self, call_id: str | None) -> int:
        """0 unless the call is paused."""
        return self._state.steps.get(f"{_PREFIX}{call_id}", 0)

    def ever_held(self, call_id: str | None) -> bool:
        return f"{_PREFIX}{call_id}" in self._state.steps

    def begin(self, step: Step) -> None:
        self._state.ledger()
        self._state.steps[f"{_PREFIX}{step.call_id}"] = step.step
        # Identical calls share one request, which bears only the first one's id.
        self._state.steps[f"asked {step.call_id} {step.approval_id}"] = step.step
        self._state.waiting.add(f"{_PREFIX}{step.call_id}")

    def end(self, call_id: str | None) -> None:
        self._state.steps[f"{_PREFIX}{call_id}"] = 0  # The ledger would restore a deleted key.
        self._state.waiting.discard(f"{_PREFIX}{call_id}")
        entry = self.request_of(call_id)
        if entry and entry.state == "pending" and entry.call_id == call_id:
            note = "The call went on without this request."  # with edited arguments, say
            requests.withdraw(self._state.ledger(), entry.id, note)

    def request_of(self, call_id: str | None) -> Entry | None:
        entries = requests.find(self._state.ledger(), everything=True, run_id=self._state.run_id)
        asked = self._state.steps
        ours = [e for e in entries if e.expires_at and f"asked {call_id} {e.id}" in asked]
        return max(ours, key=lambda entry: (entry.state == "pending", entry.turn), default=None)
