"""Claude Code's session files, and those of its sub-agents. Each turn is a run."""

from collections.abc import Iterator, Mapping
from typing import Any

from lusser.rules import conventions as names
from lusser_collector.common.records import Json
from lusser_collector.dialects.agent_events import turn_id
from lusser_collector.dialects.messages import Message, read_message
from lusser_collector.errors import BadInput
from lusser_collector.importers.conversations import text_of
from lusser_collector.importers.items import Format, Item, Part, Record
from lusser_collector.importers.json_values import first
from lusser_collector.importers.observations import model_attributes
from lusser_collector.importers.runs import ImportedRun, digest
from lusser_collector.importers.turns import Turn, time_of
from lusser_collector.importers.value_parsing import ValueParser, label

_OWN_KEYS = ("parentUuid", "leafUuid", "isSnapshotUpdate", "agentId")
_INTERRUPTED = "[Request interrupted by user"


def _recognises(value: Mapping[str, Any]) -> bool:
    if not isinstance(kind := value.get("type"), str):
        return False
    if kind in ("user", "assistant"):
        return "sessionId" in value and isinstance(value.get("message"), dict)
    return any(key in value for key in _OWN_KEYS) or (kind == "summary" and "summary" in value)


def _read(record: Record, parser: ValueParser) -> Iterator[Item]:
    line = record.value
    if line["type"] in ("user", "assistant"):
        if not _recognises(line):
            raise BadInput("This line has no sessionId or no message. Mend it or take it out.")
        line.pop("toolUseResult", None)  # a second copy of the result, often a whole file
        yield Part(_assemble, digest(line["sessionId"], _sub_agent(line)), record)


def _sub_agent(line: Json) -> str | None:
    return (label(line.get("agentId")) or "unnamed") if line.get("isSidechain") else None


def _assemble(records: list[Record], parser: ValueParser) -> Iterator[Item]:
    turns: list[Turn] = []
    turn_of: dict[str | None, Turn] = {}  # by the id of a tool call
    by_id: dict[str | None, Turn] = {}
    # A session that was resumed may hold a line twice.
    lines = {digest(r.value.get("uuid") or r.place, r.value["message"]): r.value for r in records}
    for line in lines.values():
        time = time_of(line.get("timestamp"), parser)
        message = read_message(line["message"] | {"role": line["type"]}, text_of) or Message("user")
        is_prompt = _is_prompt(line, message)
        if is_prompt or not turns:
            run = _run(line)
            if run.trace_id not in by_id:
                by_id[run.trace_id] = Turn(run, time)
                turns.append(by_id[run.trace_id])
        turn = turns[-1]
        turn.run.unread += message.unread
        if line["type"] == "assistant":
            _answer(turn, line, message, time)
            turn_of |= {request.call_id: turn for request in message.requests}
        elif message.text.startswith(_INTERRUPTED):
            turn.end("cancelled", "The user interrupted the turn.", time)
        else:
            turn.say("user", message.text, time)
            turn.run.input = turn.run.input or (message.text if is_prompt else None)
        for reply in message.replies:
            # A result with no flag is a success, even if it is a file that begins with "Error".
            asked = turn_of.get(reply.call_id, turn)
            step = asked.result(reply.call_id, reply.text, bool(reply.failed), time)
            if step and step.failure and (denial := label(line.get("toolDenialKind"))):
                step.failure = "approval_rejected" if "user" in denial else "permission_denied"
    for turn in turns:
        if turn.run.events or turn.run.ending:  # and not a command such as /clear
            yield turn.finish(is_last=turn is turns[-1])


def _is_prompt(line: Json, message: Message) -> bool:
    is_generated = line.get("isMeta") or line.get("isCompactSummary") or message.replies
    return line["type"] == "user" and not (is_generated or message.text.startswith(_INTERRUPTED))


def _run(line: Json) -> ImportedRun:
    session, prompt = label(line["sessionId"]), label(line.get("promptId"))
    sub_agent = _sub_agent(line)
    own_id = label(first(line, "uuid", "timestamp")) or digest(line["message"])
    keys = (f"claude-code {session} {prompt}",) * bool(prompt) + (f"claude-code {session}",)
    return ImportedRun(
        agent="claude-code",
        version=label(line.get("version")),
        # The log events of a turn have its prompt's id too, and so join its run.
        trace_id=turn_id(session, f"{sub_agent} {own_id}" if sub_agent else prompt or own_id),
        conversation=session,
        attributes={"cwd": label(line.get("cwd")), "git_branch": label(line.get("gitBranch"))},
        keys=() if sub_agent else keys,
        part_of=keys if sub_agent else (),
    )


def _answer(turn: Turn, line: Json, message: Message, time: int | None) -> None:
    response = line["message"]
    if line.get("isApiErrorMessage"):
        turn.end("failed", message.text or line.get("error"), time)
    elif response.get("model") != "<synthetic>":  # Claude Code's own words, from no model
        reason = label(response.get("stop_reason"))
        details = model_attributes(response.get("model"), response.get("usage")) | {
            names.RESPONSE_ID: label(line.get("requestId") or response.get("id")),
            names.FINISH_REASONS: reason and [reason],
        }
        key = digest(response.get("id") or line.get("uuid") or line, line.get("requestId"))
        turn.answer(key, message.text, details, time)
        for request in message.requests:
            turn.call(request.tool, request.arguments, request.call_id, time)


FORMAT = Format(_recognises, _read, claims=lambda line: "type" in line)
