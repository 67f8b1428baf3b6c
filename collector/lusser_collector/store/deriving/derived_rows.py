"""Deriving one task's runs into rows of the derived tables. It may run in a worker process."""

import logging
from dataclasses import dataclass, field

import pyarrow as pa

from lusser.redaction.values import CUT
from lusser_collector.common.records import Json, Span
from lusser_collector.content.expanding import Expander
from lusser_collector.content.packing import Packer
from lusser_collector.content.references import MARK, REFERENCE, Bodies
from lusser_collector.content.splitting import MIN_LENGTH
from lusser_collector.derive import VERSION, Derived, derive
from lusser_collector.derive.tree import explicit_run_id
from lusser_collector.store.deriving.units import Task
from lusser_collector.store.rows import Schemas, spans_from, to_table

_TABLES = ("steps", "model_calls", "messages", "runs")

log = logging.getLogger("lusser.collector")


@dataclass
class DerivedRows:
    tables: dict[str, pa.Table]
    bodies: Bodies = field(default_factory=dict)  # of derived texts that no span holds as they are
    refiled: dict[str, str] = field(default_factory=dict)  # the new run of a verdict's subject


def derive_rows(task: Task, schemas: Schemas) -> DerivedRows:
    spans = spans_from(task.spans, Expander(task.bodies), lazy=True)
    derived = derive(spans, task.verdicts)
    for run in derived.runs:
        run["first_batch"] = min([task.first_batches[trace] for trace in run["trace_ids"]])
        run["derived_version"] = VERSION
    bodies = _pack_texts(derived, task.bodies)
    tables = {name: to_table(getattr(derived, name), schemas[name]) for name in _TABLES}
    failed = [
        set_aside_row(run_id, _traces_of(run_id, spans), reason)
        for run_id, reason in derived.failed.items()
    ]
    filed = {verdict.run_id: run_id for verdict, run_id in task.verdicts.items()}
    return DerivedRows(
        tables | {"set_aside": to_table(failed, schemas["set_aside"])},
        {name: body for name, body in bodies.items() if name not in task.bodies},
        {key: now for key, was in filed.items() if (now := derived.run_of.get(key, key)) != was},
    )


def set_aside_row(run_id: str, trace_ids: set[str], reason: str) -> Json:
    return {"run_id": run_id, "trace_ids": sorted(trace_ids), "reason": reason[:300]}


def _traces_of(run_id: str, spans: list[Span]) -> set[str]:
    return {span.trace_id for span in spans if run_id in (span.trace_id, explicit_run_id(span))}


def _pack_texts(derived: Derived, stored: Bodies) -> Bodies:
    """A text is packed as it was on arrival, and so gets the id of the content that holds it."""
    packer, bodies = Packer(), Bodies()
    ids = {body: name for name, body in stored.items()}  # most texts are a body as it stands

    def store(text: str) -> int:
        if name := ids.get(text):
            return int(name, 16)
        packed = packer.content(text)
        bodies.update(packed.bodies)
        return int(packed.text[2:], 16)

    for run in derived.runs:
        if MARK.encode() in run["attributes"]:
            run["attributes"] = REFERENCE.sub(CUT, run["attributes"].decode())
    for step in derived.steps:
        if step["arguments"] and MARK in step["arguments"]:
            step["arguments"] = REFERENCE.sub(CUT, step["arguments"])
        if (result := step["result"]) and (result != step["result_preview"] or MARK in result):
            step["result_id"] = store(result)
    for message in derived.messages:
        if (content := message["content"]) and len(content) >= MIN_LENGTH:
            message["content_id"] = store(content)
        else:
            message["short_content"] = content
    return bodies
