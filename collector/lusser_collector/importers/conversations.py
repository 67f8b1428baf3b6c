"""Chat messages, in OpenAI's shapes or Anthropic's, as a run's model calls and steps."""

import re
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from lusser.rules import conventions as names
from lusser.rules.usage import read_usage
from lusser_collector.errors import BadInput
from lusser_collector.importers.json_values import dig, first, listed, parse_json, to_text
from lusser_collector.importers.runs import ImportedModelCall, ImportedRun, ImportedStep
from lusser_collector.importers.value_parsing import ValueParser, finite, label, says_failure

Message = dict[str, Any]

_CALL_BLOCKS = ("tool_use", "server_tool_use", "mcp_tool_use", "function_call", "custom_tool_call")
_RESULT_ITEMS = ("function_call_output", "custom_tool_call_output")
_ARGUMENTS = ("arguments", "input", "args")
_ERROR_TEXT = re.compile(r"Error(?!s\b)")
_ROLES = {"human": "user", "ai": "assistant", "model": "assistant", "function": "tool"}


def is_message(value: Any) -> bool:
    if not isinstance(value, dict):
        return False
    if isinstance(value.get("role"), str):
        return not {"content", "tool_calls", "function_call"}.isdisjoint(value)
    return value.get("type") in (*_CALL_BLOCKS, *_RESULT_ITEMS, "reasoning")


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
    for number, message in enumerate(messages, 1):
        if any(map(_is_foreign_call, listed(dig(message, "content")))):
            raise BadInput(
                f"Message {number} has a tool call in neither OpenAI's shape nor Anthropic's. "
                "Convert it, or import the run's spans."
            )
        if not isinstance(message, dict) or not first(message, "role", "type"):
            raise BadInput(f"Message {number} has no role. Mend it or take it out.")
        time = None
        with suppress(BadInput):  # a conversation is worth having without its times
            time = parser.time_ns(first(message, "timestamp", "created_at"), "timestamp")
        conversation.add(message, time)
    return run


def _is_foreign_call(block: Any) -> bool:
    """Whether this is a Bedrock or Vercel tool call. Read as text, its step would be lost."""
    return isinstance(block, dict) and ("toolUse" in block or block.get("type") == "tool-call")


def parse_arguments(arguments: Any) -> Any:
    return parse_json(arguments or "{}") if isinstance(arguments, str) else arguments


def fail(step: ImportedStep, error: str | None) -> None:
    step.failure, step.error = "tool_error", error


def text_of(content: Any) -> str:
    """The words of a message or a result, which may be text or a list of blocks."""
    if not isinstance(content, list):
        return to_text(content) or ""
    if not all(isinstance(dig(block, "type"), str) for block in content):
        return to_text(content) or ""
    return "\n".join(filter(None, map(_block_text, content)))


def _block_text(block: Message) -> str | None:
    kind = block["type"]
    if kind in _CALL_BLOCKS or kind.endswith(("tool_result", "thinking")):
        return None
    if kind.endswith(("image", "image_url", "audio", "file", "document")):
        return f"[{kind}]"
    words = block.get("text", block.get("refusal", block))
    return to_text(words)


class _Conversation:
    def __init__(self, run: ImportedRun, model: str | None) -> None:
        self._run = run
        self._model = model
        self._steps = 0
        self._last_time: int | None = None
        self._after_assistant = False  # whether the last item was the model's
        # Ids repeat within a run, so a result answers the oldest open call that has its id.
        self._open: dict[str | None, deque[ImportedStep]] = defaultdict(deque)

    def add(self, message: Message, time: int | None) -> None:
        role = (label(message.get("role")) or "").lower()
        role, kind = _ROLES.get(role, role), message.get("type")
        blocks = [block for block in listed(message.get("content")) if isinstance(block, dict)]
        if role == "assistant" or kind in _CALL_BLOCKS:
            # The Responses API lists one answer's text and calls as separate items.
            if role or not self._after_assistant:
                self._model_call(message, time)
            for call in _calls(message, blocks):
                self._call(call, time)
        elif role == "tool" or kind in _RESULT_ITEMS:
            self._result(message, time)
        elif not role:
            return  # reasoning, or an item of the provider's own
        elif text := text_of(message.get("content")):
            self._run.pending_messages.append((role, text))
            if role == "user" and self._run.input is None:
                self._run.input = text
        for block in blocks:
            if str(block.get("type")).endswith("tool_result"):
                self._result(block, time)
        self._after_assistant = role == "assistant" or kind in _CALL_BLOCKS
        self._last_time = time

    def _model_call(self, message: Message, time: int | None) -> None:
        said = text_of(message.get("content") or message.get("refusal"))
        details = _details(message, self._model)
        call = ImportedModelCall(
            prompt=self._run.pending_messages, said=said, details=details, start_ns=time
        )
        # A message is stamped when it is complete, so its request began at the one before.
        if time is not None and self._last_time is not None and self._last_time <= time:
            call.start_ns, call.duration_ns = self._last_time, time - self._last_time
        self._run.events.append(call)
        self._run.pending_messages = []
        self._run.output = said or self._run.output
        self._run.version = self._run.version or details[names.MODEL]

    def _call(self, call: Any, time: int | None) -> None:
        body = dig(call, "function") or dig(call, "custom") or call
        self._steps += 1
        if not (tool := label(dig(body, "name"))):
            raise BadInput(f"Tool call {self._steps} has no name. Mend it or take it out.")
        arguments = parse_arguments(next((body[key] for key in _ARGUMENTS if key in body), None))
        call_id = label(first(call, "call_id", "id"))
        step = ImportedStep(tool=tool, number=self._steps, arguments=arguments, call_id=call_id)
        step.start_ns = time
        self._run.events.append(step)
        self._open[call_id].append(step)

    def _result(self, result: Message, time: int | None) -> None:
        call_id = label(first(result, "tool_call_id", "tool_use_id", "call_id", "id"))
        waiting = self._open.get(call_id) or self._open.get(None)
        if not waiting and call_id is None:
            queues = filter(None, self._open.values())
            waiting = min(queues, key=lambda queue: queue[0].number, default=None)
        said = text_of(result.get("content", result.get("output")))
        if not waiting:  # its call is from before the transcript begins
            self._run.pending_messages.append(("tool", said))
            return
        step = waiting.popleft()
        if not waiting:
            del self._open[step.call_id]
        step.result = said
        if time is not None and step.start_ns is not None and step.start_ns <= time:
            step.duration_ns = time - step.start_ns
        flag = first(result, "is_error", "isError", "error")
        failed = says_failure(result.get("status")) or _ERROR_TEXT.match(step.result)
        if flag or (flag is None and failed):
            fail(step, flag if isinstance(flag, str) else step.result)


def _calls(message: Message, blocks: list[Message]) -> Iterator[Any]:
    yield from (item for item in (message, *blocks) if item.get("type") in _CALL_BLOCKS)
    calls = message.get("tool_calls")
    # Databases store it as text.
    yield from listed(parse_json(calls) if isinstance(calls, str) else calls)
    if message.get("function_call"):
        yield message["function_call"]


def _details(message: Message, model: str | None) -> dict[str, Any]:
    raw = message.get("raw_data")
    response = {**(raw if isinstance(raw, dict) else {}), **message}
    usage = read_usage(message.get("usage"))
    reason = label(first(response, "finish_reason", "stop_reason"))
    cost = finite(message.get("cost"))
    return {
        names.MODEL: label(message.get("model")) or model,
        names.INPUT_TOKENS: usage["input_tokens"],
        names.OUTPUT_TOKENS: usage["output_tokens"],
        names.CACHE_READ_TOKENS: usage["cache_read_tokens"],
        names.CACHE_WRITE_TOKENS: usage["cache_write_tokens"],
        names.CACHE_WRITE_1H_TOKENS: usage["cache_write_1h_tokens"],
        names.FINISH_REASONS: reason and [reason],
        names.COST: None if cost is None else float(cost),
    }
