"""The rows of a run's timeline."""

from collections.abc import Iterator
from typing import Any

from lusser.rules import conventions
from lusser_collector.analysis.content import document_rows, readable, tool_rows
from lusser_collector.common.records import Json, Span
from lusser_collector.derive import conversation
from lusser_collector.derive.messages import Exchange, exchanges, is_imported
from lusser_collector.derive.model_calls import model_call_rows
from lusser_collector.derive.outcome import own_nodes
from lusser_collector.derive.run import AssembledRun
from lusser_collector.derive.steps import cut, step_rows
from lusser_collector.derive.transcript import entries_of, show_calls
from lusser_collector.derive.tree import Node, duration_ms, started_at
from lusser_collector.dialects import ModelCall
from lusser_collector.dialects.binary import without_binary
from lusser_collector.dialects.retrieval import read_retrieval
from lusser_collector.dialects.values import names, text
from lusser_collector.store.contents import Query

MAX_TEXT = 10_000
MAX_FULL_TEXT = 64_000_000  # characters of a full timeline, past which its texts are cut

_Place = tuple[int, bool]


class TimelineBuilder:
    """A run's rows, in order. If `full`, they hold all that was said, each thing once."""

    def __init__(self, run: AssembledRun, query: Query, *, full: bool) -> None:
        self._run, self._query, self._full = run, query, full
        self._agents = [node for node in run.agents if not _is_wrapped(node)]
        self._shown = {node.span.span_id for node in (*self._agents, *run.steps)}
        self._entries: list[tuple[_Place, Json]] = []
        self._chars_left = MAX_FULL_TEXT if full else 0
        self._results: set[str | None] = set()
        self._tools: list[Json] = []
        self._defined: set[str] = set()

    def rows(self) -> list[Json]:
        run = self._run
        for agent in self._agents:
            fault = agent.meaning.fault
            name = agent.meaning.agent or agent.span.name
            error = None if not fault or fault.is_pause else str(fault)
            row = {"kind": "agent", "name": name, "error": error}
            self._add((agent.span.start_ns, False), agent, row | _times(agent.span))
        steps = self._steps()
        for exchange, figures in zip(exchanges(run.model_calls), model_call_rows(run), strict=True):
            extra = {"kind": "model", "name": figures["model"], "text": figures["finish_reason"]}
            call = exchange.call
            for each in (
                *self._request_rows(exchange),
                {**figures, **extra, **_times(call.span)},
                *self._answer_rows(call),
            ):
                self._add(_place(call.span), call, each)
        for place, step, row in steps:
            self._add(place, step, row)
        for node in run.nodes:
            for row in self._retrieved(node.span):
                self._add(_place(node.span), node, row)
            for event in node.span.events or ():
                if event["name"] == conventions.PLAN:
                    self._add((event["time_ns"], True), node, _plan(event["attributes"]))
        rows = [row for _, row in sorted(self._entries, key=lambda entry: entry[0])]
        if self._agents:  # the run comes first, even if a step's start time is earlier
            rows.insert(0, rows.pop([row["kind"] for row in rows].index("agent")))
        if self._chars_left < 0:
            note = f"Past {MAX_FULL_TEXT:,} characters, long texts are cut. SQL has them whole."
            rows.insert(0, {"kind": "gap", "depth": 0, "text": note})
        return self._with_input_and_output(rows)

    def _add(self, at: _Place, node: Node[Any], row: Json) -> None:
        depth, owner = 0, node.owner
        while owner and depth < 50:
            depth, owner = depth + (owner.span.span_id in self._shown), owner.owner
        self._entries.append((at, {"depth": depth, "span_id": node.span.span_id} | row))

    def _within_limit(self, said: str | None) -> str | None:
        if self._chars_left > 0:
            said = readable(self._query, said)
            self._chars_left -= len(said or "")
        return said if self._chars_left > 0 else cut(said and without_binary(said), MAX_TEXT)

    def _message(self, role: str, said: str) -> Json:
        return {"kind": "message", "role": role, "text": self._within_limit(said)}

    def _steps(self) -> list[tuple[_Place, Node[Any], Json]]:
        rows, at = [], (0, False)
        for step, row in zip(self._run.steps, step_rows(self._run), strict=True):
            at = max(at, _place(step.span))  # a recorded step may claim to have begun earlier
            result = row["result_preview"]
            if self._full:
                result, fault = step.meaning.result, step.meaning.fault
                error = fault.message if fault else None
                self._results |= {result and without_binary(result), error}
                result = self._within_limit(result)
            extra = {"kind": "step", "name": row["tool"], "text": result}
            rows.append((at, step, {**row, **extra, **_times(step.span)}))
        return rows

    def _request_rows(self, exchange: Exchange) -> Iterator[Json]:
        """A request's new messages.

        A tool result is shown with its step, unless the model got other text.
        """
        for entry in exchange.inputs:
            if entry.is_text or (self._full and entry.content not in self._results):
                yield self._message(entry.role, entry.content)
        call = exchange.call
        tools = tool_rows(call.meaning.tools(call.span)) if self._full else []
        if tools and tools != self._tools:
            self._tools = tools
            yield {"kind": "tools", "text": ", ".join(tool["name"] or "?" for tool in tools)}
            for tool in tools:
                if tool["text"] not in self._defined:
                    yield tool | {"text": self._within_limit(tool["text"])}
            self._defined.update(tool["text"] for tool in tools)

    def _answer_rows(self, call: Node[ModelCall]) -> Iterator[Json]:
        """A model's answer.

        A tool call is shown with its step, unless it has none, like a final answer.
        """
        for message in call.meaning.output_messages(call.span):
            if message.text:
                yield self._message("assistant", without_binary(message.text))
            for request in message.requests if self._full else ():
                if not any(step.meaning.tool == request.tool for step in self._run.steps):
                    yield self._message("assistant", without_binary(show_calls([request])))

    def _retrieved(self, span: Span) -> Iterator[Json]:
        if retrieval := read_retrieval(span):
            query = self._within_limit(retrieval.query)
            yield {"kind": "retrieval", "name": span.name, "text": query} | _times(span)
            for row in document_rows(span) if self._full else ():
                yield row | {"text": self._within_limit(row["text"])}

    def _with_input_and_output(self, rows: list[Json]) -> list[Json]:
        """Adds the run's input first and its output last, unless a model call shows them."""
        run, own = self._run, own_nodes(self._run)
        messages = [row for row in rows if row["kind"] == "message"]
        depth = int(bool(rows) and rows[0]["kind"] == "agent")

        def unless_shown(role: str, said: str | None) -> list[Json]:
            said = without_binary(said or "")
            start = said.strip()[:1000].rstrip("…")
            if not said or any(row["role"] == role and start in row["text"] for row in messages):
                return []
            messages.append(self._message(role, said) | {"depth": depth})
            return messages[-1:]

        first = unless_shown("user", conversation.request(run, own))
        last = unless_shown("assistant", conversation.answer(run, own))
        # A transcript may end with a user's message, which belongs to no model call.
        for agent in run.agents[:1]:
            closing = agent.meaning.input_messages(agent.span)
            if is_imported(agent) and run.model_calls:
                last += [
                    self._message(said.role, said.content) | {"depth": depth}
                    for said in entries_of(closing)
                ]
            elif closing and closing[-1].role == "user":
                last += unless_shown("user", closing[-1].text)
        return [*rows[:depth], *first, *rows[depth:], *last]


def _place(span: Span) -> _Place:
    """The sort key. Of two spans with the same start, one of zero length comes first."""
    return span.start_ns, span.end_ns > span.start_ns


def _is_wrapped(node: Node[Any]) -> bool:
    """Whether this is a second span for the same agent."""
    return node.owner is not None and getattr(node.owner.meaning, "agent", "") == node.meaning.agent


def _plan(given: Json) -> Json:
    steps = names(given.get(conventions.PLAN_STEPS)) or []
    listed = "\n".join(f"{place}. {step}" for place, step in enumerate(steps, 1))
    reason = text(given.get(conventions.PLAN_REASON))
    return {"kind": "plan", "name": reason, "text": cut(listed, MAX_TEXT)}


def _times(span: Span) -> Json:
    return {"started_at": started_at(span), "duration_ms": duration_ms(span)}
