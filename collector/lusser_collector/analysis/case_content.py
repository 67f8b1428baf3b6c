"""What a case keeps of one stored run: what it was asked, and what its tools answered."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from lusser.cases.records import ANY
from lusser.context.outcomes import UNEXPECTED
from lusser.guards.idempotency import UNKNOWN
from lusser.rules import conventions
from lusser.util.values import to_json
from lusser_collector.analysis import runs
from lusser_collector.analysis.content import readable
from lusser_collector.analysis.selection import Row, Selection
from lusser_collector.analysis.timeline import MAX_SPANS
from lusser_collector.derive import conversation
from lusser_collector.derive.messages import is_imported
from lusser_collector.derive.outcome import own_nodes
from lusser_collector.derive.run import assemble
from lusser_collector.derive.tree import Node, group_into_runs
from lusser_collector.dialects import ToolCall
from lusser_collector.dialects.binary import without_binary
from lusser_collector.dialects.messages import Message
from lusser_collector.errors import BadInput
from lusser_collector.store.reading.spans import spans_of_run

_MOST_EARLIER_RUNS = 20
_TOOLS_OWN = "ToolFailure: "  # Of a guarded tool's exceptions, the model sees only this kind.
_TOLD = {"timeout": "The tool did not answer in time.", "outcome_unknown": UNKNOWN}


@dataclass(frozen=True)
class SavedStep:
    entry: Row  # as the case's file has it
    is_effect: bool


class StoredRun:
    def __init__(self, everything: Selection, name: str) -> None:
        [self.row] = runs.one(everything, name).to_pylist()
        self.run_id: str = self.row["run_id"]
        self._everything = everything
        spans = spans_of_run(everything.connection.query, self.run_id, MAX_SPANS)
        run = assemble(self.run_id, group_into_runs(spans)[0].get(self.run_id, []))
        if run is None or len(spans) == MAX_SPANS:
            raise BadInput(f"Run {self.run_id!r} is too long to be a case. Choose a shorter one.")
        self._run = run

    @cached_property
    def steps(self) -> list[SavedStep]:
        """Calls that a guard refused are left out, because the guards run again in a trial."""
        rows = runs.whole_steps(self._everything, self.run_id).to_pylist()
        return [
            SavedStep(
                _entry(row, node),
                row["status"] != "failed" and not (row["read_only"] or row["replayed"]),
            )
            for row, node in zip(rows, self._run.steps, strict=False)  # The run may be going on.
            if row["status"] != "failed" or row["attempts"] or row["approval_id"]
        ]

    def input(self) -> Any:
        if self._imported_requests:
            return self._imported_requests[0]
        return _structured(self._whole(conversation.request(self._run, own_nodes(self._run))))

    def follow_ups(self) -> list[str]:
        return self._imported_requests[1:]

    def history(self) -> list[Row]:
        """What the model was first sent before the request, or else the conversation's runs."""
        calls = [call for call in self._run.model_calls[:1] if not is_imported(call)]
        sent = [message for call in calls for message in call.meaning.input_messages(call.span)]
        asked = [at for at, message in enumerate(sent) if message.role == "user" and message.text]
        return [*self._turns(sent[: max(asked, default=0)])] or [*self._earlier_runs()]

    @cached_property
    def _imported_requests(self) -> list[str]:
        """An imported run is a whole conversation, and each model call has only what is new."""
        return [
            self._whole(message.text) or ""
            for call in filter(is_imported, self._run.model_calls)
            for message in call.meaning.input_messages(call.span)
            if message.role == "user" and message.text
        ]

    def _turns(self, messages: list[Message]) -> Iterator[Row]:
        replies = [reply for message in messages for reply in message.replies]
        for message in messages:
            if message.role in ("user", "assistant") and message.text:
                yield {message.role: self._whole(message.text)}
            for request in message.requests:
                # Providers repeat ids or send none, so each reply is used once, in order.
                if reply := next((it for it in replies if it.call_id == request.call_id), None):
                    replies.remove(reply)
                    given = request.arguments
                    arguments = self._whole(given if isinstance(given, str) else to_json(given))
                    yield {
                        "tool": request.tool,
                        "arguments": _structured(arguments) or {},
                        "result": _result(self._whole(reply.text) or ""),
                    }

    def _earlier_runs(self) -> Iterator[Row]:
        earlier = self._everything.rows(
            """select other.input, other.output from runs as other
            join runs as this using (conversation)
            where this.run_id = $run and other.started_at < this.started_at
                and other.agent is not distinct from this.agent
                and other.principal is not distinct from this.principal
            order by other.started_at desc limit $most""",
            run=self.run_id,
            most=_MOST_EARLIER_RUNS,
        )
        for run in reversed(earlier):
            for role, text in (("user", run["input"]), ("assistant", run["output"])):
                if text:
                    yield {role: text}

    def _whole(self, abridged: str | None) -> str | None:
        return readable(self._everything.connection.query, abridged)


def _entry(step: Row, node: Node[Any]) -> Row:
    arguments = ANY if step["arguments"] is None else json.loads(step["arguments"])
    entry = {"tool": step["tool"], "arguments": arguments}
    if step["status"] == "failed":
        entry["error"] = _as_told(step, guarded=conventions.GUARDS in node.span.attributes)
        if step["failure"] != "tool_error":
            entry["failure"] = step["failure"]
    elif step["status"] == "ok" and step["result"] is not None:
        entry["result"] = _result(without_binary(step["result"]))
    owner = node.owner
    while owner and type(owner.meaning) is not ToolCall:
        owner = owner.owner
    return entry | {"inside": owner.meaning.tool} if owner else entry


def _as_told(step: Row, *, guarded: bool) -> str:
    """The error as the model saw it. A guard keeps an exception's text from the model."""
    error: str = step["error"] or step["failure"]
    if error.startswith(_TOOLS_OWN):
        return error.removeprefix(_TOOLS_OWN)
    return _TOLD.get(step["failure"], UNEXPECTED) if guarded and step["attempts"] else error


def _structured(text: str | None) -> Any:
    """JSON's objects and lists are easier to read and edit as YAML."""
    value = None if text is None else _result(text)
    return value if isinstance(value, dict | list) else text


def _result(text: str) -> Any:
    """A span holds text as it is and other values as JSON, so "25" is taken for a number."""
    try:
        value = json.loads(text, parse_constant=str)
    except (ValueError, RecursionError):
        return text
    is_exact = not isinstance(value, str) and to_json(value) == text  # unlike "1.10"
    return value if is_exact or isinstance(value, dict | list) else text
