"""What is derived together.

A run can span traces, and a trace can hold runs. Those that are joined so form a unit.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field

import pyarrow as pa

from lusser_collector.common.records import Score, Verdict
from lusser_collector.content.references import Bodies
from lusser_collector.derive.scores import Place
from lusser_collector.store import contents
from lusser_collector.store.rows import SPAN_COLUMNS, packed_texts
from lusser_collector.store.writing.tables import FirstBatches, Tables, spans_of

# What one process derives at a time, unless a single unit is larger.
SPANS_A_TASK = 3000
BYTES_A_TASK = 48 * 2**20
# A unit is set aside past these: its distinct text, with a long text counted by its start alone,
# and its spans without that text.
MAX_TEXT_BYTES = 96 * 2**20
MAX_SPAN_BYTES = 192 * 2**20

_BATCHES_A_LOOK = 5000


@dataclass(eq=False)
class Unit:
    keys: set[str]  # the ids of its traces and runs
    traces: set[str] = field(default_factory=set)
    spans: int = 0
    size: int = 0  # of its spans when whole
    last_batch: int = 0


@dataclass
class Task:
    """All that deriving some units needs, so that another process can do it."""

    spans: pa.Table
    bodies: Bodies
    verdicts: dict[Verdict, str]  # each with the run that it is filed under
    first_batches: FirstBatches
    scores: dict[Score, Place] = field(default_factory=dict)  # each with where it is filed


class TooLarge(Exception):
    pass


def find_units(tables: Tables, keys: Iterable[str]) -> list[Unit]:
    """The units of these traces and runs, in their order."""
    unit_of = {key: Unit({key}) for key in keys}
    seen: set[tuple[str, str | None]] = set()
    asking = list(unit_of)
    while stored := tables.index.find(asking):
        rows = tables.cursor.execute(f"""
            select trace_id, run_id, count(*), sum(size)::bigint, max(batch) {spans_of(stored)}
            group by all""").fetchall()
        asking = []
        for trace_id, run_id, spans, size, last_batch in rows:
            if (trace_id, run_id) in seen:
                continue
            seen.add((trace_id, run_id))
            for key in (trace_id, run_id or trace_id):
                if key not in unit_of:
                    unit_of[key] = Unit({key})
                    asking.append(key)
            unit = _join(unit_of[trace_id], unit_of[run_id or trace_id], unit_of)
            _add(unit, Unit(set(), {trace_id}, spans, size, last_batch))
    return list(dict.fromkeys(unit_of.values()))


def _join(one: Unit, other: Unit, unit_of: dict[str, Unit]) -> Unit:
    smaller, larger = sorted([one, other], key=lambda unit: len(unit.keys))
    if smaller is not larger:
        _add(larger, smaller)
        unit_of.update(dict.fromkeys(smaller.keys, larger))
    return larger


def _add(unit: Unit, more: Unit) -> None:
    unit.keys |= more.keys
    unit.traces |= more.traces
    unit.spans += more.spans
    unit.size += more.size
    unit.last_batch = max(unit.last_batch, more.last_batch)


def share_out(units: Sequence[Unit], tasks: int) -> list[list[Unit]]:
    """As many of the units as fit in that many tasks of about equal size."""
    each = min(SPANS_A_TASK, max(200, -(-sum(unit.spans for unit in units) // tasks)))
    shares: list[list[Unit]] = [[]]
    spans = size = 0
    for unit in units:
        if shares[-1] and (spans >= each or size + unit.size > BYTES_A_TASK):
            if len(shares) == tasks:
                break
            shares.append([])
            spans = size = 0
        shares[-1].append(unit)
        spans, size = spans + unit.spans, size + unit.size
    return shares


def latest_keys(tables: Tables, through: int, spans: int) -> tuple[list[str], int]:
    """The traces that began in the latest batches up to that one, and the batch before those."""
    floor = max(0, through - _BATCHES_A_LOOK)
    [(first,)] = tables.cursor.execute(f"""
        select coalesce(max(batch) filter (later >= {spans}), {floor + 1}) from (
            select batch, sum(count(*)) over (order by batch desc) as later from store.spans
            where batch > {floor} and batch <= {through} group by batch
        )""").fetchall()
    sql = f"select distinct trace_id from store.spans where batch between {first} and {through}"
    traces = tables.table(sql)["trace_id"].to_pylist()
    if earlier := {key: batch for key, batch in tables.index.find(traces).items() if batch < first}:
        sql = f"select distinct trace_id {spans_of(earlier)} and batch < {first}"
        traces = [*{*traces} - {*tables.table(sql)["trace_id"].to_pylist()}]
    return traces, first - 1


def keys_of(units: Collection[Unit]) -> set[str]:
    return {key for unit in units for key in unit.keys}


def load_task(tables: Tables, units: Collection[Unit]) -> Task:
    keys = keys_of(units)
    first_batches = tables.index.find(list(keys))
    traces = {trace: first_batches[trace] for unit in units for trace in unit.traces}
    rows = "from store.spans limit 0"
    if traces:
        rows = f"{spans_of(traces)} and batch <= {max(unit.last_batch for unit in units)}"
    reader = tables.cursor.sql(f"select {SPAN_COLUMNS} {rows}").to_arrow_reader(4096)
    parts, size = [], 0
    for part in reader:
        parts.append(part)
        if (size := size + part.nbytes) > MAX_SPAN_BYTES:
            raise TooLarge(f"its spans take over {MAX_SPAN_BYTES >> 20} MiB")
    spans = pa.Table.from_batches(parts, reader.schema)
    try:
        query = contents.query_on(tables.cursor)
        bodies = contents.load(query, packed_texts(spans), rests=False, limit=MAX_TEXT_BYTES)
    except contents.TooMuchText:
        raise TooLarge(f"it holds over {MAX_TEXT_BYTES >> 20} MiB of distinct text") from None
    return Task(spans, bodies, tables.verdicts(keys), first_batches, tables.scores(keys))
