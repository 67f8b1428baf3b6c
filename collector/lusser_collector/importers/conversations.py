"""Chat messages, in any shape that `dialects.messages` reads, as a run's model calls and steps.

Each assistant message is a model call, and lines that share an answer's id are one call. A result
belongs to the oldest unanswered call with its id. Where messages have a timestamp, a model call
lasts from the message before it, and a step from its call to its result. Otherwise times are null.
"""

import re
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

from lusser.rules import conventions as names
from lusser_collector.common.records import Json
from lusser_collector.dialects import parts
from lusser_collector.dialects.binary import binary_note
from lusser_collector.dialects.messages import ROLES, Message, read_message, unwrapped
from lusser_collector.dialects.parts import ToolReply, ToolRequest
from lusser_collector.dialects.results import reported_error
from lusser_collector.dialects.usage import token_counts, usage_in
from lusser_collector.dialects.values import number
from lusser_collector.errors import BadInput
from lusser_collector.importers.json_values import as_dict, dig, first, listed, parse_json, to_text
from lusser_collector.importers.runs import ImportedModelCall, ImportedRun, ImportedStep
from lusser_collector.importers.value_parsing import ValueParser, label

_TIMES = ("timestamp", "created_at", "createdAt")
_MODELS = ("model", "model_name", "modelId", "model_id", "modelVersion", "model_version")
_REASONS = ("finish_reason", "stop_reason", "finishReason", "stopReason")
_CALL_IN_TEXT = re.compile(r"<(tool_call|function_calls|function=)|\[TOOL_CALLS\]")
_MAX_PARALLEL = 64


def add_messages(
    run: ImportedRun,
    messages: Iterable[Any],
    parser: ValueParser,
    *,
    model: str | None = None,
    prompt: Iterable[tuple[str, str]] = (),
) -> ImportedRun:
    """Fill in the run's events, input and output.

    `prompt` holds earlier messages, such as the system prompt.
    """
    run.pending_messages = list(prompt)
    conversation = _Conversation(run, model)
    for place, given in enumerate(messages, 1):
        for item in _one_answer_each(given):
            fields = unwrapped(item) if isinstance(item, dict) else {}
            message = read_message(item, text_of)
            if not message and not first(fields, "type"):
                raise BadInput(f"Message {place} has no role. Mend it or take it out.")
            if message and parts.NAMELESS in message.unread:
                raise BadInput(f"Message {place} has a {parts.NAMELESS}. Mend it or take it out.")
            time = None
            with suppress(BadInput):  # a conversation is worth having without its times
                time = parser.time_ns(first(fields, *_TIMES), "timestamp")
            if message:  # and not reasoning, or an item of the provider's own
                conversation.add(message, fields, time)
    return run


def _one_answer_each(item: Any) -> Iterator[Any]:
    """The Vercel AI SDK's user interfaces keep a whole turn in one message, and mark its steps."""
    blocks = list(listed(dig(item, "parts")))
    starts = [at for at, block in enumerate(blocks) if at and dig(block, "type") == "step-start"]
    if not starts:
        yield item
        return
    for start, end in zip([0, *starts], starts, strict=False):
        yield {"role": item.get("role"), "parts": blocks[start:end]}
    yield {key: item[key] for key in item if key != "toolInvocations"} | {
        "parts": blocks[starts[-1] :]
    }


def parse_arguments(arguments: Any) -> Any:
    return parse_json(arguments or "{}") if isinstance(arguments, str) else arguments


def fail(step: ImportedStep, error: str | None) -> None:
    step.failure, step.error = "tool_error", error


def set_result(step: ImportedStep, result: str | None, failed: bool | None = None) -> None:
    """`failed` is what the file says beside the result. If it says nothing, the result decides."""
    step.result = result
    if failed is not False and ((error := reported_error(result)) or failed):
        fail(step, error or result)


def text_of(content: Any) -> str:
    """The words of a message or a result, which may be text or a list of blocks.

    A run's id is a hash of this text, so the same content must give the same text in every release.
    """
    if not isinstance(content, list) or not all(map(_is_block, content)):
        return to_text(content) or ""
    return "\n".join(filter(None, map(_block_text, content)))


def _is_block(block: Any) -> bool:
    if not isinstance(block, dict) or "type" in block:
        return isinstance(dig(block, "type"), str)
    given = {key: value for key, value in block.items() if value is not None}
    given = {
        key: given[key] for key in given if not key.startswith("thought")
    }  # Gemini's signature
    return parts.is_text_block(given) or (len(given) == 1 and binary_note(given) is not None)


def _block_text(block: Json) -> str | None:
    if (kind := block.get("type")) is None:
        return to_text(block["json"]) if "json" in block else parts.words_of(block)
    if parts.call_in(block) or parts.is_result(block) or kind.endswith("thinking"):
        return None
    if kind.endswith(("image", "image_url", "audio", "file", "document")):
        return f"[{kind}]"
    if kind == "text" and "text" not in block:
        return parts.words_of(block)
    return to_text(block.get("text", block.get("refusal", block)))


class _Conversation:
    def __init__(self, run: ImportedRun, model: str | None) -> None:
        self._run = run
        self._model = model
        self._steps = 0
        self._last_time: int | None = None
        self._after_assistant = False  # whether the last item was the model's
        self._answer: tuple[str | None, ImportedModelCall] | None = None  # the latest, with its id
        # Ids repeat within a run, so a result answers the oldest open call that has its id.
        self._open: dict[str | None, deque[ImportedStep]] = defaultdict(deque)

    def add(self, message: Message, fields: Json, time: int | None) -> None:
        role = message.role.lower()
        if role not in ROLES and usage_in(fields):
            role = "assistant"
        self._run.unread += _unread(message, role, fields)
        if role == "assistant":
            # The Responses API lists one answer's text and calls as separate items.
            is_item = "role" not in fields and parts.is_call_or_result(fields)
            if not (is_item and self._after_assistant):
                self._model_call(message.text, fields, time)
            for request in message.requests:
                self._call(request, time)
        elif message.text:
            self._run.pending_messages.append((role, message.text))
            if role == "user" and self._run.input is None:
                self._run.input = message.text
        for reply in message.replies:
            self._result(reply, time)
        self._after_assistant = role == "assistant"
        self._last_time = time

    def _model_call(self, said: str, fields: Json, time: int | None) -> None:
        details, answer_id = _details(fields, self._model), label(fields.get("id"))
        if call := self._continued(answer_id, details):
            call.said = "\n".join(filter(None, dict.fromkeys([call.said, said])))
            written = (one.get(names.OUTPUT_TOKENS) or 0 for one in (details, call.details))
            if next(written) >= next(written):
                call.details |= {key: value for key, value in details.items() if value is not None}
        else:
            call = ImportedModelCall(
                prompt=self._run.pending_messages, said=said, details=details, start_ns=time
            )
            # A message is stamped when it is complete, so its request began at the one before.
            if time is not None and self._last_time is not None and self._last_time <= time:
                call.start_ns, call.duration_ns = self._last_time, time - self._last_time
            self._run.events.append(call)
            self._run.pending_messages = []
            self._answer = answer_id, call
        self._run.output = call.said or self._run.output
        self._run.version = self._run.version or details[names.MODEL]

    def _continued(self, answer_id: str | None, details: Json) -> ImportedModelCall | None:
        """A log may have a line for each block of an answer, each with its id and its usage.

        Mocks and proxies reuse ids, so the input's size must agree too.
        """
        if not (answer_id and self._answer) or self._run.pending_messages:
            return None
        last_id, call = self._answer
        size, last_size = details[names.INPUT_TOKENS], call.details[names.INPUT_TOKENS]
        is_same = size == last_size if size and last_size else self._after_assistant
        return call if answer_id == last_id and is_same else None

    def _call(self, request: ToolRequest, time: int | None) -> None:
        self._steps += 1
        step = ImportedStep(
            tool=label(request.tool) or request.tool,
            number=self._steps,
            arguments=parse_arguments(request.arguments),
            call_id=label(request.call_id),
            start_ns=time,
        )
        self._run.events.append(step)
        self._open[step.call_id].append(step)

    def _result(self, reply: ToolReply, time: int | None) -> None:
        if not (step := self._take_open_call(label(reply.call_id), reply.tool)):
            self._run.pending_messages.append(("tool", reply.text))
            self._run.unread.append("tool result without a call")
            return
        if time is not None and step.start_ns is not None and step.start_ns <= time:
            step.duration_ns = time - step.start_ns
        set_result(step, reply.text, reply.failed)
        step.error = reply.error or step.error

    def _take_open_call(self, call_id: str | None, tool: str | None) -> ImportedStep | None:
        waiting = self._open.get(call_id) or self._open.get(None)
        if not waiting and call_id is None:
            queues = islice(self._open.values(), _MAX_PARALLEL)
            waiting = min(queues, key=lambda it: (it[0].tool != tool, it[0].number), default=None)
        if not waiting:
            return None
        step = waiting[0]
        if step.call_id is None:  # Gemini's calls may have no id, and its results name the tool.
            step = next((one for one in islice(waiting, _MAX_PARALLEL) if one.tool == tool), step)
        waiting.remove(step)
        if not waiting:
            del self._open[step.call_id]
        return step


def _unread(message: Message, role: str, fields: Json) -> Iterator[str]:
    """Names what looks like a call, or like a model's answer, and becomes neither."""
    yield from message.unread
    if role not in ROLES:
        yield f'message with the role "{role[:60]}"'
    elif role != "assistant":
        yield from (f"tool call in a {role} message" for _ in message.requests)
    elif not message.requests and not message.unread:
        if _CALL_IN_TEXT.search(message.text):
            yield "tool call written as text"
        for key, value in fields.items():
            calls = value if isinstance(value, list) else [value]
            if key != "tools" and any(map(parts.has_call_fields, calls)):
                yield f'message field "{key[:60]}"'


def _details(fields: Json, model: str | None) -> dict[str, Any]:
    response = as_dict(fields.get("response_metadata")) | fields  # LangChain's
    usage = token_counts(usage_in(fields))
    reason = label(first(as_dict(fields.get("raw_data")) | response, *_REASONS))  # tau2-bench's
    return {
        names.MODEL: label(first(response, *_MODELS)) or model,
        names.RESPONSE_ID: label(fields.get("id")) if usage["input_tokens"] else None,
        names.INPUT_TOKENS: usage["input_tokens"],
        names.OUTPUT_TOKENS: usage["output_tokens"],
        names.CACHE_READ_TOKENS: usage["cache_read_tokens"],
        names.CACHE_WRITE_TOKENS: usage["cache_write_tokens"],
        names.CACHE_WRITE_1H_TOKENS: usage["cache_write_1h_tokens"],
        names.FINISH_REASONS: reason and [reason],
        names.COST: number(fields.get("cost")),
    }
