"""The whole content of one model call, step or search.

A run's spans are loaded with long texts cut, since they may hold hundreds of screenshots. The
spans of the one call that is being read are loaded again, uncut.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from lusser_collector.common.records import AbridgedSpan, Json, Span
from lusser_collector.derive.messages import is_imported, steps_after
from lusser_collector.derive.run import AssembledRun
from lusser_collector.derive.transcript import show_calls
from lusser_collector.derive.tree import Node
from lusser_collector.dialects import ModelCall, ToolCall, describe
from lusser_collector.dialects.binary import without_binary
from lusser_collector.dialects.messages import Message, ToolReply, ToolRequest, read_instructions
from lusser_collector.dialects.retrieval import read_retrieval
from lusser_collector.dialects.values import dig, text


class FullSpanLoader:
    """Reloads abridged spans in full. `load` returns the full spans for the given ids."""

    def __init__(self, load: Callable[[set[str]], list[Span]]) -> None:
        self._load = load

    def span(self, span: Span) -> Span:
        if not _is_cut(span):
            return span
        ids = (span.trace_id, span.span_id)
        found = self._load({span.span_id})
        return next((whole for whole in found if (whole.trace_id, whole.span_id) == ids), span)

    def call(self, call: Node[ModelCall]) -> Node[ModelCall]:
        if not any(map(_is_cut, call.sources)):
            return call
        whole = [(span, describe(span)) for span in map(self.span, call.sources)]
        models = [(span, model) for span, model in whole if isinstance(model, ModelCall)]

        def reader(name: str) -> Callable[[Span], Any]:
            found = (getattr(model, name)(span) for span, model in models)
            value: Any = next(filter(None, found), None if name == "instructions" else [])
            return lambda _: value

        readers: Json = {
            n: reader(n) for n in ("input_messages", "output_messages", "instructions", "tools")
        }
        return replace(call, meaning=replace(call.meaning, **readers))

    def result(self, step: Node[ToolCall]) -> str | None:
        """The full result, without binary data.

        An inferred step's result is in the next request.
        """
        result = step.meaning.result
        if result and any(map(_is_cut, step.sources)):
            found = (said for span in step.sources for said in _results(self.span(span), step))
            result = next(found, result)
        return result and without_binary(result)


def _is_cut(span: Span) -> bool:
    return isinstance(span, AbridgedSpan)


def _results(span: Span, step: Node[ToolCall]) -> Iterator[str]:
    meaning = describe(span)
    if isinstance(meaning, ToolCall) and meaning.result:
        yield meaning.result
    elif isinstance(meaning, ModelCall):
        start = (step.meaning.result or "")[:1000].removesuffix("…")
        replies = [reply for said in meaning.input_messages(span) for reply in said.replies][::-1]
        replies.sort(key=lambda reply: reply.call_id != step.meaning.call_id)
        yield from (reply.text for reply in replies if reply.text.startswith(start))


def call_rows(run: AssembledRun, call: Node[ModelCall], loader: FullSpanLoader) -> list[Json]:
    if is_imported(call):
        return _imported_rows(run, call, loader)
    model = loader.call(call).meaning
    return [
        *_message_rows("prompt", _prompt(model, call.span)),
        *tool_rows(model.tools(call.span)),
        *_message_rows("answer", model.output_messages(call.span)),
    ]


def _imported_rows(run: AssembledRun, call: Node[ModelCall], loader: FullSpanLoader) -> list[Json]:
    """An imported call holds only what is new, so its prompt is all that came before it."""
    prompt: list[Message] = []
    tools: list[Any] = []
    for each, steps in zip(run.model_calls, steps_after(run.model_calls, run.steps), strict=True):
        model = loader.call(each).meaning
        prompt += _prompt(model, each.span)
        tools = model.tools(each.span) or tools
        calls = [ToolRequest(None, step.meaning.tool, step.meaning.arguments) for step in steps]
        said = "\n".join(message.text for message in model.output_messages(each.span))
        answer = Message("assistant", said, calls)
        if each is call:
            break
        results = (result for step in steps if (result := loader.result(step)) is not None)
        prompt += [answer, Message("tool", replies=[ToolReply(None, one) for one in results])]
    return [*_message_rows("prompt", prompt), *tool_rows(tools), *_message_rows("answer", [answer])]


def _prompt(model: ModelCall, span: Span) -> list[Message]:
    messages = model.input_messages(span)
    present = {message.text for message in messages if message.role == "system"}
    instructions = read_instructions(model.instructions(span))
    return [said for said in instructions if said.text not in present] + messages


def _message_rows(kind: str, messages: list[Message]) -> Iterator[Json]:
    for message in messages:
        for reply in message.replies:
            yield {"kind": kind, "role": "tool", "text": without_binary(reply.text)}
        if said := "\n".join(filter(None, [message.text, show_calls(message.requests)])):
            yield {"kind": kind, "role": message.role, "text": without_binary(said)}


def tool_rows(tools: list[Any]) -> list[Json]:
    return [{"kind": "tool", "name": _tool_name(tool), "text": text(tool)} for tool in tools]


def _tool_name(tool: Any) -> str | None:
    names = (dig(tool, "name"), dig(tool, "function", "name"), dig(tool, "toolSpec", "name"))
    return text(next(filter(None, names), None) or dig(tool, "type"))


def document_rows(span: Span, loader: FullSpanLoader) -> list[Json]:
    retrieval = read_retrieval(span) and read_retrieval(loader.span(span))
    return [
        {
            "kind": "document",
            "name": document.id,
            "text": document.content and without_binary(document.content),
            "score": document.score,
        }
        for document in (retrieval.documents if retrieval else ())
    ]
