"""Codex CLI's rollout files, and those of its sub-agents and forks. Each turn is a run."""

from collections.abc import Iterator, Mapping
from typing import Any

from lusser_collector.common.records import Json
from lusser_collector.dialects.agent_events import exit_error, turn_id
from lusser_collector.errors import BadInput
from lusser_collector.importers.conversations import fail, text_of
from lusser_collector.importers.items import Format, Item, Part, Record
from lusser_collector.importers.json_values import dig, first
from lusser_collector.importers.observations import fields, model_attributes, token_usage
from lusser_collector.importers.runs import ImportedRun, ImportedStep
from lusser_collector.importers.turns import Turn, time_of
from lusser_collector.importers.value_parsing import ValueParser, label

_LINES = ("session_meta", "turn_context", "response_item", "event_msg")
_STARTS = ("turn_context", "task_started", "turn_started")
_TOKENS = ("input_tokens", "output_tokens", "cached_input_tokens", "cache_write_input_tokens")
_RUN_BY_THE_API = ("web_search_call", "image_generation_call")  # These have no output item.


def _recognises(value: Mapping[str, Any]) -> bool:
    return value.get("type") in _LINES and isinstance(value.get("payload"), dict)


def _read(record: Record, parser: ValueParser) -> Iterator[Item]:
    if _recognises(record.value):
        yield Part(_assemble, "", record)
    elif record.value["type"] in _LINES:
        raise BadInput("This line has no payload. Mend it or take it out.")


def _assemble(records: list[Record], parser: ValueParser) -> Iterator[Item]:
    lines = [record.value for record in records]
    is_counted = any(dig(line, "payload", "info", "last_token_usage") for line in lines)
    session = _Session({}, is_counted)
    for line in lines:
        payload, time = line["payload"], time_of(line.get("timestamp"), parser)
        if line["type"] != "session_meta":
            session.add(line["type"], payload, time)
        elif not session.continues_with(payload):  # Files may have been joined end to end.
            yield from session.runs()
            session = _Session(payload, is_counted)
    yield from session.runs()


class _Session:
    def __init__(self, meta: Json, is_counted: bool) -> None:
        self._meta, self._id = meta, label(meta.get("id"))
        spawned = dig(meta, "source", "subagent", "thread_spawn", "parent_thread_id")
        self._parent = label(spawned or meta.get("parent_thread_id"))
        self._origin = label(meta.get("forked_from_id")) or self._parent
        self._is_counted = is_counted  # whether the file says where each model call ends
        self._turns: list[Turn] = []
        self._by_id: dict[str | None, Turn] = {}
        self._named: str | None = None  # the id of the latest turn, if it has one
        self._model: Any = None
        self._answer = 0  # counts the model calls that have ended
        self._total: Any = None

    def continues_with(self, meta: Json) -> bool:
        """A fork begins with a copy of its parent's lines, which include its `session_meta`."""
        return self._id is not None and label(meta.get("id")) in (self._id, self._origin)

    def runs(self) -> Iterator[ImportedRun]:
        for turn in self._turns:
            if turn.run.events or turn.run.ending == "failed":
                yield turn.finish(is_last=turn is self._turns[-1])

    def add(self, line_type: str, payload: Json, time: int | None) -> None:
        kind = label(payload.get("type")) or line_type
        if kind in _STARTS:
            self._model = payload.get("model") or self._model
            self._begin(label(payload.get("turn_id")), time)
        elif line_type == "response_item":
            if payload.get("role") == "user" or not self._turns:
                self._begin(None, time)
            self._item(self._turns[-1], kind, payload, time)
        elif self._turns:
            self._event(self._turns[-1], kind, payload, time)

    def _begin(self, named: str | None, time: int | None) -> None:
        """A turn begins with a new turn id or, in a file without them, with a prompt."""
        last = self._turns[-1].run if self._turns else None
        if named and named == self._named:
            return
        if earlier := self._by_id.get(named):
            self._turns.remove(earlier)
            self._turns.append(earlier)
            earlier.run.ending, is_new = None, False
        elif last is None:
            is_new = True
        elif named:  # Lines that came before the first id are of this turn, if no model answered.
            is_new = bool(self._named or last.events)
        else:  # Within a named turn, a prompt only steers it.
            is_new = bool(last.ending or (last.events and not self._named))
        if is_new:
            self._new_turn(time)
        if named:
            self._by_id[named] = self._turns[-1]
            self._named, run = named, self._turns[-1].run
            run.trace_id = turn_id(label(self._meta.get("forked_from_id")) or self._id, named)

    def _new_turn(self, time: int | None) -> None:
        meta = self._meta
        run = ImportedRun(
            agent="codex",
            version=label(meta.get("cli_version")),
            trace_id=turn_id(self._id, f"{len(self._turns)} {time}"),
            conversation=self._id,
            attributes={"cwd": label(meta.get("cwd")), "git_branch": dig(meta, "git", "branch")},
            instructions=label(dig(meta, "base_instructions", "text")),
            keys=(f"codex {self._id}",),
            part_of=(f"codex {self._parent}",) if self._parent else (),
            may_be_copy=self._origin is not None,
        )
        self._turns.append(Turn(run, time))
        self._named = None

    def _item(self, turn: Turn, kind: str, item: Json, time: int | None) -> None:
        role = label(item.get("role")) or "user"
        if kind.endswith("_output"):
            output = first(item, "output", "tools")
            output = text_of([output] if dig(output, "type") else output)
            step = turn.result(item.get("call_id"), output, None, time)
            if step and not step.failure and (error := exit_error(output)):
                fail(step, error)
            self._answer += not self._is_counted
        elif kind == "message" and role == "assistant":
            self._say(turn, text_of(item.get("content")), None, time)
        elif kind in ("message", "agent_message"):  # The second is from another agent.
            text = text_of(item.get("content"))
            turn.say("system" if role == "developer" else role, text, time)
            if role == "user" and not turn.run.events:  # The prompt follows what Codex adds.
                turn.run.input = text
            self._answer += not self._is_counted
        elif kind.endswith("_call"):
            self._say(turn, "", None, time)
            tool = item.get("name") or kind.removesuffix("_call")
            arguments, call_id = first(item, "arguments", "input", "action"), item.get("call_id")
            turn.call(tool, arguments, call_id, time)
            if kind in _RUN_BY_THE_API:
                turn.result(call_id, "", item.get("status") == "failed", None)

    def _event(self, turn: Turn, kind: str, event: Json, time: int | None) -> None:
        if kind == "token_count" and (last := fields(dig(event, "info", "last_token_usage"))):
            total = dig(event, "info", "total_token_usage")
            if total is None or total != self._total:  # New rate limits repeat the last count.
                self._say(turn, "", token_usage(*map(last.get, _TOKENS)), None)
                self._answer, self._total = self._answer + 1, total
        elif kind == "turn_aborted":
            turn.end("cancelled", event.get("reason"), time)
        elif kind == "error" or (kind in ("task_complete", "turn_complete") and event.get("error")):
            turn.end("failed", dig(event, "error", "message") or event.get("message"), time)
        elif kind in ("task_complete", "turn_complete"):
            turn.end(turn.run.ending or "completed", turn.run.reason, time)
        elif kind.endswith("_end") or kind == "item_completed":
            outcome = fields(event.get("item")) or event
            if call_id := label(first(outcome, "call_id", "id")):
                _note_outcome(turn.steps.get(call_id), outcome)

    def _say(self, turn: Turn, text: str, usage: Json | None, time: int | None) -> None:
        ending = turn.run.ending, turn.run.reason
        turn.answer(self._answer, text, model_attributes(self._model, usage), time)
        if usage:  # A count may come after the turn has ended.
            turn.run.ending, turn.run.reason = ending


def _note_outcome(step: ImportedStep | None, outcome: Json) -> None:
    """An output has no flag for failure. The event that ends the call has."""
    code, result = outcome.get("exit_code"), outcome.get("result")
    said = label(dig(result, "Err") or first(outcome, "stderr", "aggregated_output"))
    failed = outcome.get("success") is False or outcome.get("status") in ("failed", "declined")
    if step and (code or failed or dig(result, "Err") or dig(result, "Ok", "isError")):
        fail(step, said or (f"exit code {code}" if code else None))
        if outcome.get("status") == "declined":
            step.failure = "approval_rejected"


FORMAT = Format(_recognises, _read, claims=lambda line: "type" in line)
