"""A run's earlier steps, for the loop rule, the budget and the summary."""

import math
import threading
from collections import Counter
from typing import Any

from lusser.rules.loops import Progress
from lusser.steps import Step

_DENIALS = ("permission_denied", "approval_rejected")


class StepHistory:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._steps: dict[int, dict[str, Any]] = {}
        self._flagged: set[int] = set()
        self._same_call: Counter[str] = Counter()
        self._progress = Progress()
        self.heard: dict[str, str] = {}  # from `RunEvidence.to_keep`
        self.failures_in_a_row = 0
        self.denials_in_a_row = 0

    def count_call(self, call: str) -> int:
        """How many times the run has made this call, this one included."""
        with self._lock:
            self._same_call[call] += 1
            return self._same_call[call]

    def is_loop(self, call: str) -> bool:
        with self._lock:
            return self._progress.is_loop(call)

    def note_result(self, call: str, result: str) -> None:
        with self._lock:
            self._progress.note(call, result)

    def note_streaks(self, step: Step) -> None:
        with self._lock:
            self.failures_in_a_row = 0 if step.ok else self.failures_in_a_row + 1
            self.denials_in_a_row = self.denials_in_a_row + 1 if step.failure in _DENIALS else 0

    def keep(self, step: Step) -> None:
        """Store a step. A step that was continued replaces its earlier state."""
        kept = {"tool": step.tool, "confidence": step.confidence, "flags": step.flags}
        kept["waiting"] = step.status == "waiting"
        with self._lock:
            if not (step.replayed and self._steps.get(step.step, {}).get("ok")):
                self._keep(step.step, kept | {"latency_ms": step.latency_ms, "ok": step.ok})

    def fail_waiting_steps(self) -> None:
        """The run is over, so a step that still waits never ran."""
        with self._lock:
            for number, step in self._steps.items():
                if step.get("waiting"):
                    flags = [*step["flags"], "failed_step"]
                    self._keep(number, step | {"flags": flags, "waiting": False})

    def flagged(self, before: float = math.inf) -> list[dict[str, Any]]:
        with self._lock:
            found = [(number, self._steps[number]) for number in sorted(self._flagged)]
        return [
            {"step": n, "tool": of["tool"], "confidence": of["confidence"], "flags": [*of["flags"]]}
            for n, of in found
            if n < before
        ]

    def total_latency_ms(self) -> float | None:
        """None when there are steps and no latency is known."""
        with self._lock:
            latencies = [step["latency_ms"] for step in self._steps.values()]
        known = [latency for latency in latencies if latency is not None]
        return None if latencies and not known else round(math.fsum(known), 6)

    def to_keep(self) -> dict[str, dict[Any, Any]]:
        """The state for a resume. It omits the loop rule's, as a resumed turn repeats its calls."""
        with self._lock:
            kept: dict[str, dict[Any, Any]] = {
                "steps": {str(number): step for number, step in self._steps.items()},
                "same_call": dict(self._same_call),
                "in_a_row": {"failures": self.failures_in_a_row, "denials": self.denials_in_a_row},
            }
            return kept | ({"heard": self.heard} if self.heard else {})

    def recall(self, kept: dict[str, dict[str, Any]]) -> None:
        with self._lock:
            for number, step in kept.get("steps", {}).items():
                self._keep(int(number), step)
            self.heard = kept.get("heard", {}) | self.heard
            self._same_call.update(kept.get("same_call", {}))
            self.failures_in_a_row += kept.get("in_a_row", {}).get("failures", 0)
            self.denials_in_a_row += kept.get("in_a_row", {}).get("denials", 0)

    def _keep(self, number: int, step: dict[str, Any]) -> None:
        self._steps[number] = step
        (self._flagged.add if step["flags"] else self._flagged.discard)(number)
