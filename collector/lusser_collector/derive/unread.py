"""The spans and messages that look like calls, and gave no row.

The spans are stored, so a later release can read them. A transcript must be imported again.
"""

from collections import Counter
from collections.abc import Iterator
from typing import Any, TypedDict

from lusser.rules import conventions
from lusser_collector.common.records import Span
from lusser_collector.derive.run import AssembledRun
from lusser_collector.derive.tree import Node, scope_of
from lusser_collector.dialects import IMPORT_SCOPE, ModelCall, Phase, ToolCall
from lusser_collector.dialects.unread import resembles, token_key
from lusser_collector.dialects.values import names

_MAX_NAME = 100


class UnreadRow(TypedDict):
    run_id: str  # the trace's id, where its spans make no run
    trace_id: str
    name: str
    count: int


def unread_rows(run_id: str, nodes: list[Node[Any]], run: AssembledRun | None) -> list[UnreadRow]:
    found = Counter(
        (span.trace_id, " ".join(name[:_MAX_NAME].split()))
        for span, name in (*_spans(nodes), *(_within_calls(run) if run else ()))
    )
    return [
        {"run_id": run_id, "trace_id": trace_id, "name": name, "count": count}
        for (trace_id, name), count in found.items()
    ]


def _spans(nodes: list[Node[Any]]) -> Iterator[tuple[Span, str]]:
    """A span around a call of its kind, or directly inside one, only repeats that call."""
    suspects = [
        (node, kind)
        for node in nodes
        if (node.meaning is None or (type(node.meaning) is Phase and node.meaning.is_unknown))
        and (kind := resembles(node.span))
        and not (node.owner and type(node.owner.meaning) is kind)
    ]
    around: set[tuple[Node[Any], type]] = set()
    for node in nodes if suspects else ():
        if (held := type(node.meaning)) in (ToolCall, ModelCall):
            above = node.parent
            while above and (above, held) not in around:
                around.add((above, held))
                above = above.parent
    for node, kind in suspects:
        if (node, kind) not in around:
            yield node.span, f'span "{node.span.name[:60]}"'


def _within_calls(run: AssembledRun) -> Iterator[tuple[Span, str]]:
    for agent in run.agents:
        for name in names(agent.span.attributes.get(conventions.UNREAD)) or ():
            yield agent.span, name
    for node in run.model_calls:
        call, span = node.meaning, node.span
        if scope_of(span) in (conventions.SCOPE, IMPORT_SCOPE):
            continue
        if call.input_tokens is None and call.output_tokens is None and (key := token_key(span)):
            yield span, f'token count "{key[:60]}"'
        for message in call.output_messages(span):
            yield from ((span, name) for name in message.unread)
