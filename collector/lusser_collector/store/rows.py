"""Spans, verdicts, scores and contents as rows of their tables, and back."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from lusser_collector.common import quick_json
from lusser_collector.common.records import JSON_COLUMNS, Json, Score, Sender, Span, Verdict
from lusser_collector.content.expanding import Expander
from lusser_collector.content.packing import MAX_LENGTH, Packer, pack_column
from lusser_collector.content.references import MARK, Bodies, ids_in, without_marks
from lusser_collector.content.splitting import MIN_LENGTH
from lusser_collector.derive.tree import duration_known, explicit_run_id, start_known
from lusser_collector.dialects import IDENTIFIERS
from lusser_collector.otlp.decode import Batch, decode

SPAN_FIELDS = [field.name for field in fields(Span)]
SPAN_COLUMNS = ", ".join(SPAN_FIELDS)
# A score as it arrived. The step of a score that names a span is derived.
SCORE_COLUMNS = """subject, name, value, is_boolean, label, comment,
    if(span_id is null, step, null) as step, span_id, source, scored_by, scored_at, error"""

Schemas = dict[str, pa.Schema]  # of each table, without the columns that the writer fills

_TEXT, _NUMBER, _CODE = pa.string(), pa.int64(), pa.uint8()
_SPANS = pa.schema(
    dict.fromkeys(SPAN_FIELDS, _TEXT)
    | {"kind": _CODE, "status_code": _CODE, "start_ns": _NUMBER, "end_ns": _NUMBER, "size": _NUMBER}
    | {"run_id": _TEXT, "start_known": pa.bool_(), "duration_known": pa.bool_()}
)
_CONTENTS = pa.schema({"id": pa.uint64(), "body": _TEXT, "parts": pa.list_(pa.uint64())})


@dataclass
class Rows:
    """What one request adds to the record."""

    spans: pa.Table = field(default_factory=_SPANS.empty_table)
    bodies: Bodies = field(default_factory=dict)
    verdicts: list[Verdict] = field(default_factory=list)
    rejected: Counter[str] = field(default_factory=Counter)  # how many spans, by reason
    scores: list[Score] = field(default_factory=list)

    @property
    def bytes(self) -> int:
        return int(self.spans.get_total_buffer_size()) + sum(map(len, self.bodies.values()))

    def __reduce__(self) -> tuple[Any, ...]:
        """Arrow's own format crosses to another process in a twentieth of pickle's time."""
        spans = [part.serialize().to_pybytes() for part in self.spans.to_batches()]
        return _unpickle_rows, (spans, self.bodies, self.verdicts, self.rejected, self.scores)


def _unpickle_rows(spans: list[Any], *rest: Any) -> Rows:
    parts = [pa.ipc.read_record_batch(pa.py_buffer(part), _SPANS) for part in spans]
    return Rows(pa.Table.from_batches(parts, _SPANS), *rest)


def decode_rows(payloads: Sequence[bytes], sender: Sender, home: Path) -> Rows:
    return rows_of(decode(payloads, sender, home))


def rows_of(batch: Batch) -> Rows:
    shared: dict[int, str] = {}  # the JSON of each resource and scope, by the object's identity

    def encode(value: Any) -> str:
        json = quick_json.dumps(value).decode()
        if len(json) <= MAX_LENGTH:
            return json
        packed = pack_column(json)
        batch.bodies.update(packed.bodies)
        return packed.text

    rows = [
        (
            span.trace_id,
            span.span_id,
            span.parent_span_id,
            span.name,
            span.kind,
            span.start_ns,
            span.end_ns,
            span.status_code,
            span.status_message,
            encode(span.attributes),
            span.events and encode(span.events),
            span.links and encode(span.links),
            shared.get(id(span.resource))
            or shared.setdefault(id(span.resource), encode(span.resource)),
            shared.get(id(span.scope)) or shared.setdefault(id(span.scope), encode(span.scope)),
            span.extras and encode(span.extras),
            span.call_fingerprint,
            span.result_fingerprint,
            span.size,
            explicit_run_id(span),
            start_known(span),
            duration_known(span),
        )
        for span in batch.spans
    ]
    return Rows(to_table(rows, _SPANS), batch.bodies, batch.verdicts, batch.rejected, batch.scores)


def repacked(spans: Iterable[Span]) -> Rows:
    """The rows of spans that are whole, and redacted already."""
    batch, packer = Batch(), Packer(redact=str)

    def pack(key: str, value: Any) -> Any:
        is_text = type(value) is str
        text = value if is_text else quick_json.dumps(value).decode()
        if len(text) < MIN_LENGTH or key in IDENTIFIERS:
            return without_marks(value) if MARK in text else value
        packed = packer.text(text) if is_text else packer.structure(text)
        batch.bodies.update(packed.bodies)
        return packed.text

    def pack_all(attributes: Json) -> Json:
        return {key: pack(key, value) for key, value in attributes.items()}

    for span in spans:
        events = [it | {"attributes": pack_all(it["attributes"])} for it in span.events or ()]
        batch.spans.append(
            replace(span, attributes=pack_all(span.attributes), events=events or None)
        )
    return rows_of(batch)


def spans_from(table: pa.Table, expander: Expander, *, lazy: bool = False) -> list[Span]:
    """From the SPAN_COLUMNS of `store.spans`."""

    def read(json: str | None) -> Any:
        return json and expander.column(json, lazy=lazy)

    columns = {name: table[name].to_pylist() for name in SPAN_FIELDS}
    for name in JSON_COLUMNS:
        if name in ("resource", "scope"):  # few differ, and nothing changes one
            distinct = {json: read(json) for json in set(columns[name])}
            columns[name] = [distinct[json] for json in columns[name]]
        else:
            columns[name] = [read(json) for json in columns[name]]
    return [Span(*values) for values in zip(*columns.values(), strict=True)]


def packed_texts(spans: pa.Table) -> list[str]:
    """The values of these rows that refer to contents."""
    texts = (json for name in JSON_COLUMNS for json in spans[name].to_pylist())
    return [json for json in texts if json and MARK in json]


def content_rows(bodies: Bodies) -> pa.Table:
    rows = [
        (int(name, 16), body, [int(part, 16) for part in ids_in(body)] if MARK in body else None)
        for name, body in bodies.items()
    ]
    return to_table(rows, _CONTENTS)


def verdict_rows(verdicts: Iterable[Verdict], schema: pa.Schema) -> pa.Table:
    return to_table([asdict(verdict) | {"subject": verdict.run_id} for verdict in verdicts], schema)


def score_rows(scores: Iterable[Score], schema: pa.Schema) -> pa.Table:
    rows = [
        {name: getattr(score, name, None) for name in schema.names}
        | {
            "subject": score.run_id,
            "value": None if score.value is None else float(score.value),
            "is_boolean": isinstance(score.value, bool),
        }
        for score in scores
    ]
    return to_table(rows, schema)


def score_from(row: Json) -> Score:
    """From the SCORE_COLUMNS of `store.scores`. Other columns are ignored."""
    value = bool(row["value"]) if row["is_boolean"] else row["value"]
    given = {each.name: row.get(each.name) for each in fields(Score)}
    return Score(**given | {"run_id": row["subject"], "value": value})  # type: ignore[arg-type]


def to_table(rows: Sequence[Json | tuple[Any, ...]], schema: pa.Schema) -> pa.Table:
    return pa.Table.from_batches(
        [pa.RecordBatch.from_struct_array(pa.array(rows, pa.struct(schema)))]
    )
