"""Gemini CLI's session files: JSON lines, or in older versions one object. Each turn is a run.

A sub-agent's file names no parent, so the project and the time decide which turn it joins.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from lusser_collector.common.records import Json
from lusser_collector.dialects.agent_events import gemini_tokens, turn_id
from lusser_collector.dialects.messages import Message, read_message
from lusser_collector.importers.conversations import text_of
from lusser_collector.importers.items import Format, Item, Part, Record
from lusser_collector.importers.json_values import listed
from lusser_collector.importers.observations import fields, model_attributes, token_usage
from lusser_collector.importers.runs import ImportedRun, digest
from lusser_collector.importers.turns import Turn, time_of
from lusser_collector.importers.value_parsing import ValueParser, label

_TOKENS = ("input", "tool", "output", "thoughts")


def _is_header(value: Mapping[str, Any]) -> bool:
    return "sessionId" in value and "projectHash" in value


def _recognises(value: Mapping[str, Any]) -> bool:
    return _is_header(value) or (value.get("type") == "gemini" and "id" in value)


def _belongs(value: Mapping[str, Any]) -> bool:
    return "type" in value or any(key.startswith("$") for key in value)


def _read(record: Record, parser: ValueParser) -> Iterator[Item]:
    yield Part(_assemble, "", record)


def _assemble(records: list[Record], parser: ValueParser) -> Iterator[Item]:
    """`$rewindTo` takes messages from the model's view. Their calls were made, so they stay."""
    header: Json = {}
    messages: dict[str, Json] = {}
    for line in (record.value for record in records):
        if _is_header(line):  # Files may have been joined end to end.
            if line["sessionId"] != header.get("sessionId"):
                yield from _runs(header, messages.values(), parser)
                messages = {}
            header = line
        for message in map(fields, listed(fields(line.get("$set", line)).get("messages", [line]))):
            if "type" in message:  # A later copy of a message has more of it.
                messages[label(message.get("id")) or digest(message)] = message
    yield from _runs(header, messages.values(), parser)


def _runs(header: Json, messages: Iterable[Json], parser: ValueParser) -> Iterator[ImportedRun]:
    turns: list[Turn] = []
    for given in messages:
        time, message = time_of(given.get("timestamp"), parser), _message(given.get("content"))
        is_prompt = given["type"] == "user" and not message.replies
        if is_prompt or not turns:
            turns.append(Turn(_run(header, given), time))
        if is_prompt:
            turns[-1].say("user", message.text, time)
            turns[-1].run.input = message.text
        elif given["type"] == "gemini":
            _answer(turns[-1], given, message.text, time, parser)
        elif given["type"] == "error":
            turns[-1].end("failed", message.text, time)
    for turn in turns:
        if turn.run.events or (turn.run.ending and turn.run.input):
            yield turn.finish(is_last=turn is turns[-1])


def _message(content: Any) -> Message:
    given = content if isinstance(content, list) else [content]
    parts = [part if isinstance(part, dict) else {"text": part} for part in given if part]
    return read_message({"role": "user", "parts": parts}, text_of) or Message("user")


def _run(header: Json, opening: Json) -> ImportedRun:
    session, is_main = label(header.get("sessionId")), header.get("kind") in (None, "main")
    # A sub-agent's file does not name its parent, so the project and the time must tell.
    project = (f"gemini-cli {label(header.get('projectHash'))}",)
    return ImportedRun(
        agent="gemini-cli",
        trace_id=turn_id(session, label(opening.get("id")) or digest(opening)),
        conversation=session,
        keys=project if is_main else (),
        part_of=() if is_main else project,
    )


def _answer(turn: Turn, given: Json, text: str, time: int | None, parser: ValueParser) -> None:
    tokens = fields(given.get("tokens"))
    read, written = gemini_tokens(*map(tokens.get, _TOKENS))
    usage = token_usage(read, written, tokens.get("cached"))
    turn.answer(id(given), text, model_attributes(given.get("model"), usage), time)
    for call in map(fields, listed(given.get("toolCalls"))):
        step = turn.call(call.get("name"), call.get("args"), call.get("id"), time)
        status, result = call.get("status"), _message(call.get("result"))
        if status in ("success", "error", "cancelled") or call.get("result") is not None:
            said = "\n".join(reply.text for reply in result.replies) or result.text
            failed = status in ("error", "cancelled") or any(one.failed for one in result.replies)
            ended = time_of(call.get("timestamp"), parser)
            turn.result(call.get("id"), said, failed or None, ended)
            if status == "cancelled":
                step.failure = "approval_rejected"


FORMAT = Format(_recognises, _read, claims=_belongs)
