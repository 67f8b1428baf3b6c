"""The whole content of one model call, step or search.

A run's spans are loaded with only the start of each long text, since they may hold hundreds of
screenshots. The rest of a text is loaded when that text is shown.
"""

from collections.abc import Iterator
from typing import Any

from lusser_collector.common.records import Json, Span
from lusser_collector.derive.messages import is_imported, steps_after
from lusser_collector.derive.run import AssembledRun
from lusser_collector.derive.transcript import show_calls
from lusser_collector.derive.tree import Node
from lusser_collector.dialects import ModelCall
from lusser_collector.dialects.binary import without_binary
from lusser_collector.dialects.messages import Message, ToolReply, ToolRequest, read_instructions
from lusser_collector.dialects.retrieval import read_retrieval
from lusser_collector.dialects.values import dig, text
from lusser_collector.store.contents import Query
from lusser_collector.store.reading.spans import whole_text


def readable(query: Query, abridged: str | None) -> str | None:
    """The whole text, without binary data. An image that is seen at its start is never loaded."""
    return abridged and without_binary(whole_text(query, without_binary(abridged)))


def call_rows(run: AssembledRun, call: Node[ModelCall]) -> list[Json]:
    if is_imported(call):
        return _imported_rows(run, call)
    model = call.meaning
    return [
        *_message_rows("prompt", _prompt(model, call.span)),
        *tool_rows(model.tools(call.span)),
        *_message_rows("answer", model.output_messages(call.span)),
    ]


def _imported_rows(run: AssembledRun, call: Node[ModelCall]) -> list[Json]:
    """An imported call holds only what is new, so its prompt is all that came before it."""
    prompt: list[Message] = []
    tools: list[Any] = []
    for each, steps in zip(run.model_calls, steps_after(run.model_calls, run.steps), strict=True):
        model = each.meaning
        prompt += _prompt(model, each.span)
        tools = model.tools(each.span) or tools
        calls = [ToolRequest(None, step.meaning.tool, step.meaning.arguments) for step in steps]
        said = "\n".join(message.text for message in model.output_messages(each.span))
        answer = Message("assistant", said, calls)
        if each is call:
            break
        results = (result for step in steps if (result := step.meaning.result) is not None)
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
            yield {"kind": kind, "role": "tool", "text": reply.text}
        if said := "\n".join(filter(None, [message.text, show_calls(message.requests)])):
            yield {"kind": kind, "role": message.role, "text": said}


def tool_rows(tools: list[Any]) -> list[Json]:
    return [{"kind": "tool", "name": _tool_name(tool), "text": text(tool)} for tool in tools]


def _tool_name(tool: Any) -> str | None:
    names = (dig(tool, "name"), dig(tool, "function", "name"), dig(tool, "toolSpec", "name"))
    return text(next(filter(None, names), None) or dig(tool, "type"))


def document_rows(span: Span) -> list[Json]:
    retrieval = read_retrieval(span)
    return [
        {"kind": "document", "name": document.id, "text": document.content, "score": document.score}
        for document in (retrieval.documents if retrieval else ())
    ]
