"""Deriving one task's runs into rows of the derived tables. It may run in a worker process."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from operator import itemgetter
from typing import TypedDict

import pyarrow as pa

from lusser.redaction.values import CUT
from lusser_collector.common.records import Span
from lusser_collector.content.expanding import Expander
from lusser_collector.content.packing import Packer
from lusser_collector.content.references import MARK, REFERENCE, Bodies
from lusser_collector.content.splitting import MIN_LENGTH
from lusser_collector.derive import VERSION, derive
from lusser_collector.derive.messages import MessageRow
from lusser_collector.derive.model_calls import ModelCallRow
from lusser_collector.derive.scores import Place, Target
from lusser_collector.derive.steps import StepRow
from lusser_collector.derive.summary import RunRow
from lusser_collector.derive.tree import explicit_run_id
from lusser_collector.derive.unread import UnreadRow
from lusser_collector.store.deriving.units import Task
from lusser_collector.store.rows import Schemas, spans_from, to_table


class StoredStep(StepRow):
    result_id: int | None


class StoredMessage(MessageRow):
    short_content: str | None
    content_id: int | None


class StoredRun(RunRow):
    first_batch: int
    derived_version: int


class SetAsideRow(TypedDict):
    run_id: str
    trace_ids: list[str]
    reason: str


ROW_TYPES = {
    "steps": StoredStep,
    "model_calls": ModelCallRow,
    "messages": StoredMessage,
    "runs": StoredRun,
    "unread": UnreadRow,
    "set_aside": SetAsideRow,
}


@dataclass
class DerivedRows:
    tables: dict[str, pa.Table]
    bodies: Bodies = field(default_factory=dict)  # of derived texts that no span holds as they are
    refiled: dict[str, str] = field(default_factory=dict)  # the new run of a verdict's subject
    moved: dict[Target, Place] = field(default_factory=dict)  # the new places of scores


def derive_rows(task: Task, schemas: Schemas) -> DerivedRows:
    spans = spans_from(task.spans, Expander(task.bodies), lazy=True)
    derived = derive(spans, task.verdicts, task.scores)
    texts = _Texts(task.bodies)
    rows: dict[str, Sequence[Mapping[str, object]]] = {
        "steps": [_stored_step(step, texts) for step in derived.steps],
        "model_calls": derived.model_calls,
        "messages": [_stored_message(message, texts) for message in derived.messages],
        "runs": [_stored_run(run, task) for run in derived.runs],
        "unread": derived.unread,
        "set_aside": [
            set_aside_row(run_id, _traces_of(run_id, spans), reason)
            for run_id, reason in derived.failed.items()
        ],
    }
    filed = {verdict.run_id: run_id for verdict, run_id in task.verdicts.items()}
    return DerivedRows(
        {name: checked_table(name, rows[name], schemas) for name in ROW_TYPES},
        {name: body for name, body in texts.bodies.items() if name not in task.bodies},
        {key: now for key, was in filed.items() if (now := derived.run_of.get(key, key)) != was},
        {
            Target(score.run_id, score.span_id): place
            for score, place in derived.places.items()
            if place != task.scores[score]
        },
    )


def checked_table(name: str, rows: Sequence[Mapping[str, object]], schemas: Schemas) -> pa.Table:
    """Raises for a missing or unknown key. Arrow alone would store a null, or drop the value."""
    keys = ROW_TYPES[name].__annotations__.keys()
    for row in rows:
        if len(row) != len(keys):  # A misspelt key in place of the right one fails below.
            raise KeyError(f"A row of {name} lacks or adds {sorted(row.keys() ^ keys)}")
    return to_table(list(map(itemgetter(*schemas[name].names), rows)), schemas[name])


def set_aside_row(run_id: str, trace_ids: set[str], reason: str) -> SetAsideRow:
    return {"run_id": run_id, "trace_ids": sorted(trace_ids), "reason": reason[:300]}


def _traces_of(run_id: str, spans: list[Span]) -> set[str]:
    return {span.trace_id for span in spans if run_id in (span.trace_id, explicit_run_id(span))}


class _Texts:
    """Packs a text as it was packed on arrival, so that a stored content is not stored again."""

    def __init__(self, stored: Bodies) -> None:
        self.bodies = Bodies()
        self._packer = Packer()
        self._ids = {body: name for name, body in stored.items()}  # Most texts equal a body.

    def content_id(self, text: str) -> int:
        if name := self._ids.get(text):
            return int(name, 16)
        packed = self._packer.content(text)
        self.bodies.update(packed.bodies)
        return int(packed.text[2:], 16)


def _stored_step(step: StepRow, texts: _Texts) -> StoredStep:
    result_id = None
    if (result := step["result"]) and (result != step["result_preview"] or MARK in result):
        result_id = texts.content_id(result)
    arguments = step["arguments"] and _without_references(step["arguments"])
    return {**step, "arguments": arguments, "result_id": result_id}


def _stored_message(message: MessageRow, texts: _Texts) -> StoredMessage:
    if len(content := message["content"]) < MIN_LENGTH:
        return {**message, "short_content": content, "content_id": None}
    return {**message, "short_content": None, "content_id": texts.content_id(content)}


def _stored_run(run: RunRow, task: Task) -> StoredRun:
    return {
        **run,
        "attributes": _without_references(run["attributes"]),
        "first_batch": min([task.first_batches[trace] for trace in run["trace_ids"]]),
        "derived_version": VERSION,
    }


def _without_references(json: str) -> str:
    return REFERENCE.sub(CUT, json) if MARK in json else json
