"""Builds a run from a log that says which model call each piece belongs to.

A last turn with no answer is `running`, and `abandoned` after an hour, until a later import brings
its end. An interrupted turn is `cancelled`. A call that the user refused is `approval_rejected`.
"""

from collections import defaultdict, deque
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from lusser.rules import conventions as names
from lusser_collector.errors import BadInput
from lusser_collector.importers.conversations import parse_arguments, set_result
from lusser_collector.importers.runs import ImportedModelCall, ImportedRun, ImportedStep
from lusser_collector.importers.value_parsing import ValueParser, label


def time_of(value: Any, parser: ValueParser) -> int | None:
    """A log is worth having without its times."""
    with suppress(BadInput):
        return parser.time_ns(value, "timestamp")
    return None


class Turn:
    """Times are in nanoseconds, and are those at which each piece was complete."""

    def __init__(self, run: ImportedRun, time: int | None) -> None:
        self.run = run
        run.start_ns = time
        self.steps: dict[str | None, ImportedStep] = {}  # the latest with each call id
        self._answers: dict[object, ImportedModelCall] = {}
        self._open: dict[str | None, deque[ImportedStep]] = defaultdict(deque)
        self._count = 0
        self._now = time  # of the latest piece
        self._last_start = time or 0

    def say(self, role: str, text: str, time: int | None) -> None:
        if text:
            self.run.pending_messages.append((role, text))
        self._reach(time)

    def answer(
        self, key: object, text: str, details: Mapping[str, Any], time: int | None
    ) -> ImportedModelCall:
        """Pieces with one key are one model call, whose usage is that with most output tokens."""
        run = self.run
        if not (call := self._answers.get(key)):
            call = self._answers[key] = ImportedModelCall(
                prompt=run.pending_messages, said="", details={}, start_ns=self._start(self._now)
            )
            run.events.append(call)
            run.pending_messages, run.ending, run.reason = [], None, None
        if text and text not in call.said:
            call.said = f"{call.said}\n{text}" if call.said else text
        run.output = call.said or run.output
        if (details.get(names.OUTPUT_TOKENS) or 0) >= call.details.get(names.OUTPUT_TOKENS, 0):
            call.details |= {name: it for name, it in details.items() if it is not None}
        call.duration_ns = _elapsed(call.start_ns, time) or call.duration_ns
        self._reach(time)
        return call

    def call(self, tool: Any, arguments: Any, call_id: Any, time: int | None) -> ImportedStep:
        self._count += 1
        step = ImportedStep(
            tool=label(tool) or "(not recorded)",
            number=self._count,
            arguments=parse_arguments(arguments),
            call_id=label(call_id),
            start_ns=self._start(time),
        )
        self.run.events.append(step)
        self.steps[step.call_id] = step
        self._open[step.call_id].append(step)
        self._reach(time)
        return step

    def result(
        self, call_id: Any, text: str, failed: bool | None, time: int | None
    ) -> ImportedStep | None:
        """With `failed` None, the text decides. Returns the step, if its call is in this turn."""
        if not (waiting := self._open.get(label(call_id))):
            self.run.unread.append("tool result without a call")
            return None
        step = waiting.popleft()
        set_result(step, text, failed)
        step.duration_ns = _elapsed(step.start_ns, time)
        self._reach(time)
        return step

    def end(self, ending: str, reason: Any, time: int | None) -> None:
        self.run.ending, self.run.reason = ending, label(reason)
        self._reach(time)

    def finish(self, *, is_last: bool) -> ImportedRun:
        """The last turn of a log may still be going on."""
        run = self.run
        last = run.events[-1] if run.events else None
        if run.ending is None and isinstance(last, ImportedModelCall) and last.said:
            run.ending = "completed"
        elif run.ending is None and is_last:
            run.ending = "running"
        elif run.ending is None:
            run.ending, run.reason = "cancelled", "The next prompt came before an answer."
        for step in (step for waiting in self._open.values() for step in waiting):
            if run.ending == "running":
                step.waiting = True
            elif not step.failure:
                step.failure, step.error = "outcome_unknown", "The log has no result of this call."
        run.duration_ns = _elapsed(run.start_ns, self._now)
        return run

    def _start(self, time: int | None) -> int | None:
        """Pieces with the same time are a nanosecond apart, which keeps them in order."""
        if time is None:
            return None
        self._last_start = max(time, self._last_start + 1)
        return self._last_start

    def _reach(self, time: int | None) -> None:
        self._now = max(self._now or 0, time or 0) or None


def _elapsed(start: int | None, end: int | None) -> int | None:
    """In whole microseconds, which undoes what `Turn._start` added."""
    return None if start is None or end is None else max(0, round(end - start, -3))
