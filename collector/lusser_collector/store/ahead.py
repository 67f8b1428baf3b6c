"""A request's finished traces, derived ahead of the writer, which then need not look at each span.

It is a guess that the request holds all of such a trace. Where the store knows more of one, the
writer takes that trace back, and it goes the plain way.
"""

from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass, replace

import pyarrow as pa

from lusser_collector.decode import Batch
from lusser_collector.derive import derive
from lusser_collector.records import Span
from lusser_collector.store.backlog import keys_in, run_key
from lusser_collector.store.rows import (
    DERIVED,
    SPAN_FIELDS,
    Schemas,
    derived_tables,
    span_row,
    spans_from,
    to_table,
)

MAX_SPANS_A_TRACE = 10_000


@dataclass
class Ahead:
    spans: pa.Table
    derived: dict[str, pa.Table]
    trace_of: dict[str, str]  # for each trace and run, none of which is in two traces
    sizes: dict[str, int]  # spans by `run_key`

    def rows_since(self, batch: int) -> dict[str, pa.Table]:
        """The derived rows, once it is known which batch holds their spans."""
        runs = self.derived["runs"]
        place = runs.schema.get_field_index("first_batch")
        runs = runs.set_column(place, runs.field(place), pa.repeat(batch, len(runs)))
        return self.derived | {"runs": runs}

    def take_back(self, keys: Collection[str]) -> tuple["Ahead", list[Span]]:
        """The rest, and the spans of the traces that have these keys."""
        if not (traces := {self.trace_of[key] for key in keys}):
            return self, []
        gone = {key for key, trace in self.trace_of.items() if trace in traces}
        taken, kept = _split(self.spans, "trace_id", traces)
        rest = Ahead(
            kept,
            {name: _split(self.derived[name], "run_id", gone)[1] for name in DERIVED},
            {key: trace for key, trace in self.trace_of.items() if key not in gone},
            {key: size for key, size in self.sizes.items() if key not in gone},
        )
        return rest, spans_from(taken.select(SPAN_FIELDS))


Request = tuple[Batch, Ahead | None]


def _split(table: pa.Table, column: str, values: set[str]) -> tuple[pa.Table, pa.Table]:
    import pyarrow.compute as pc  # slow to load, and only a busy collector needs it

    chosen = pc.is_in(table[column], pa.array(values, pa.string()))
    return table.filter(chosen), table.filter(pc.invert(chosen))


def derive_ahead(batch: Batch, schemas: Schemas) -> Request:
    """What is left for the writer, and the traces that look finished."""
    traces = defaultdict(list)
    for span in batch.spans:
        traces[span.trace_id].append(span)
    keys = {trace: keys_in(spans) for trace, spans in traces.items()}
    mentions = Counter([key for each in keys.values() for key in each])
    mentions.update(verdict.run_id for verdict in batch.verdicts)
    finished = [
        trace
        for trace, spans in traces.items()
        if _looks_finished(spans) and all(mentions[key] == 1 for key in keys[trace])
    ]
    if not finished:
        return batch, None
    spans = [span for trace in finished for span in traces.pop(trace)]
    ahead = Ahead(
        to_table([*map(span_row, spans)], schemas["spans"]),
        derived_tables(derive(spans), schemas),
        {key: trace for trace in finished for key in keys[trace]},
        Counter(map(run_key, spans)),
    )
    return replace(batch, spans=[span for rest in traces.values() for span in rest]), ahead


def _looks_finished(spans: list[Span]) -> bool:
    """A root ends after all that is under it, so it is sent last. Repeats are for the writer."""
    has_root = None in [span.parent_span_id for span in spans]
    return has_root and len({span.span_id for span in spans}) == len(spans) <= MAX_SPANS_A_TRACE
