"""What Prometheus scrapes.

Runs are gauges: a verdict can change an outcome a week later, which no counter could take back.

If reading the history takes over 0.5 s, that answer stands for 20 times as long, up to 5 minutes.
"""

import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from prometheus_client import CollectorRegistry, Metric, ProcessCollector, generate_latest

from lusser import Approvals
from lusser.errors import LusserError
from lusser.rules.flags import FLAGS
from lusser.telemetry.spool import Spool
from lusser_collector.analysis.completion import rates
from lusser_collector.analysis.estimates import estimates
from lusser_collector.analysis.filter import Filter
from lusser_collector.analysis.selection import Selection
from lusser_collector.client import Connection
from lusser_collector.common.pacing import reuse_seconds
from lusser_collector.common.records import Json
from lusser_collector.export.totals import Totals, run_labels
from lusser_collector.store.database import FILE_NAME
from lusser_collector.store.positions import lags
from lusser_collector.store.reading.metrics import AGENT_LABEL, ENVIRONMENT_LABEL
from lusser_collector.store.schema.views import view_select

MEDIA_TYPE = "text/plain; version=0.0.4; charset=utf-8"
WINDOWS = ("1h", "24h")
OUTCOMES = ("completed", "failed", "stopped", "cancelled", "waiting", "running", "abandoned")

Samples = Iterable[tuple[Mapping[str, str], float | None]]

_GROUPS = {"agent_label": AGENT_LABEL, "environment_label": ENVIRONMENT_LABEL}
_CHEAP_SECONDS = 0.5
_MAX_REUSE_SECONDS = 300.0  # so that one slow scrape does not freeze the metrics for hours
_TOTALS = {
    "lusser_steps": "Tool calls that have ended; failure is none for those that succeeded.",
    "lusser_step_duration_seconds": "How long tool calls took.",
    "lusser_model_calls": "Model requests.",
    "lusser_model_call_duration_seconds": "How long model requests took.",
    "lusser_tokens": "Tokens of model requests; input includes cached ones.",
    "lusser_cost_usd": "The price of model requests, where it is known.",
    "lusser_unpriced_model_calls": "Model requests that are missing from the cost.",
}
_RECENT = {
    "finished": ("lusser_finished_runs", "Runs that count towards the completion rate"),
    "completion_rate": ("lusser_completion_ratio", "The completion rate"),
    "low": ("lusser_completion_low_ratio", "The low end of the rate's 95% interval"),
    "high": ("lusser_completion_high_ratio", "The high end of the rate's 95% interval"),
    "verified_share": ("lusser_verified_ratio", "The share of finished runs with a verdict"),
    "flagged_share": ("lusser_flagged_ratio", "The share of runs with a flag"),
}
_ESTIMATED = {
    "estimated_completion": ("lusser_estimated_completion_ratio", "The audited completion rate"),
    "low": ("lusser_estimated_completion_low_ratio", "The low end of its 95% interval"),
    "high": ("lusser_estimated_completion_high_ratio", "The high end of its 95% interval"),
}


class Metrics:
    """Costs nothing until it is scraped. Safe in many threads."""

    def __init__(
        self, home: Path, connection: Connection, counters: Callable[[], Mapping[str, int]]
    ) -> None:
        self._home = home
        self._connection = connection
        self._counters = counters
        self._lock = threading.Lock()
        self._totals: Totals | None = None
        self._history: list[Metric] = []
        self._stale_at = 0.0
        self._registry = CollectorRegistry()
        self._registry.register(self)
        ProcessCollector(registry=self._registry)

    def render(self) -> bytes:
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        with self._lock:
            if (began := time.monotonic()) >= self._stale_at:
                self._history = [*self._counted(), *self._runs(), *self._recent()]
                took = time.monotonic() - began
                reuse = min(reuse_seconds(took, _CHEAP_SECONDS), _MAX_REUSE_SECONDS)
                self._stale_at = began + took + reuse
        yield from self._history
        yield from self._approvals()
        yield from self._forwarding()
        yield from self._health()

    def _counted(self) -> Iterator[Metric]:
        totals = self._totals = self._totals or Totals(self._home)
        totals.update(self._connection.query)
        with suppress(OSError):  # a full disk is when the metrics matter most
            totals.save()
        families = {
            name: Metric(name, about, "histogram" if name.endswith("_seconds") else "counter")
            for name, about in _TOTALS.items()
        }
        for (name, labels), value in totals.series.items():
            families[name.rpartition("_")[0]].add_sample(name, dict(labels), value)
        yield from families.values()

    def _runs(self) -> Iterator[Metric]:
        counts = [f"count(*) filter (outcome = '{name}') as {name}" for name in OUTCOMES]
        counts += [f"count(*) filter (list_contains(flags, '{name}')) as {name}" for name in FLAGS]
        groups = [f"{sql} as {name}" for name, sql in _GROUPS.items()]
        # Without the archive, which is large and may be other collectors' too.
        rows = self._connection.query(f"""
            select {", ".join(groups + counts)},
                count(*) filter (false_success) as false_successes
            from ({view_select("runs")}) group by 1, 2 order by 1, 2""").to_pylist()

        def by(label: str, names: Iterable[str]) -> Samples:
            return ((_labels(r) | {label: name}, r[name]) for r in rows for name in names)

        yield _family(
            "lusser_runs", "Stored runs, by outcome as it stands.", by("outcome", OUTCOMES)
        )
        yield _family("lusser_flagged_runs", "Stored runs that have a flag.", by("flag", FLAGS))
        yield _family(
            "lusser_false_successes",
            "Stored runs that ended normally and were judged failed.",
            ((_labels(row), row["false_successes"]) for row in rows),
        )

    def _recent(self) -> Iterator[Metric]:
        recent = {window: Selection(self._connection, Filter(since=window)) for window in WINDOWS}
        for figures, families in ((rates, _RECENT), (estimates, _ESTIMATED)):
            rows = [
                (_labels(row) | {"window": window}, row)
                for window, selection in recent.items()
                for row in figures(selection, _GROUPS)
            ]
            for column, (name, about) in families.items():
                samples = ((labels, row[column]) for labels, row in rows)
                about += ", of the runs that started within the window."
                yield _family(name, about, samples)

    def _approvals(self) -> Iterator[Metric]:
        try:
            waiting = Approvals(home=self._home).list()
        except LusserError:
            waiting = None
        yield _family(
            "lusser_ledger_up", "Whether the ledger answers.", [({}, waiting is not None)]
        )
        if waiting is None:
            return
        now = datetime.now(UTC)
        ages = {
            state: [(now - it.requested_at).total_seconds() for it in waiting if it.state == state]
            for state in ("pending", "unknown")
        }
        yield _family(
            "lusser_waiting_approvals",
            "Calls that wait for a person: to decide (pending), or to settle (unknown).",
            (({"state": state}, len(each)) for state, each in ages.items()),
        )
        yield _family(
            "lusser_oldest_approval_age_seconds",
            "How long the oldest of the waiting calls has waited.",
            (({"state": state}, max(each, default=0)) for state, each in ages.items()),
        )

    def _forwarding(self) -> Iterator[Metric]:
        found = [({"target": lag.target}, lag) for lag in lags(self._home, self._connection.query)]
        for name, about, field in (
            ("waiting_spans", "Spans that the target has yet to take.", "waiting_spans"),
            ("lag_seconds", "How long the target has been behind.", "seconds"),
            ("sent_spans_total", "Spans that the target took.", "sent_spans"),
            ("rejected_spans_total", "Spans that the target rejected.", "rejected_spans"),
        ):
            samples = ((labels, getattr(lag, field)) for labels, lag in found)
            yield _family(f"lusser_forward_{name}", about, samples)
        working = ((labels, lag.error is None) for labels, lag in found)
        yield _family("lusser_forward_up", "Whether the last try at the target worked.", working)

    def _health(self) -> Iterator[Metric]:
        for name, count in self._counters().items():
            about = f"{name.replace('_', ' ').capitalize()} since the collector started."
            yield _family(f"lusser_collector_{name}_total", about, [({}, count)])
        spool, size = Spool(self._home).status(), 0
        for path in self._home.glob(f"{FILE_NAME}*"):
            with suppress(OSError):  # the write-ahead log comes and goes
                size += path.stat().st_size
        dropped = sum(each.spans or 0 for each in spool.dropped)
        for name, about, value in (
            ("database_bytes", "The size of the history on disk.", size),
            ("spool_bytes", "Spans in the spool, not yet stored.", spool.queued_bytes),
            ("spool_dropped_spans_total", "Spans that the spool had to drop.", dropped),
        ):
            yield _family(f"lusser_collector_{name}", about, [({}, value)])


def _labels(row: Json) -> dict[str, str]:
    return run_labels(row["agent_label"], row["environment_label"])


def _family(name: str, about: str, samples: Samples) -> Metric:
    """A counter if its name says so, or else a gauge. What is not known has no sample."""
    family = Metric(
        name.removesuffix("_total"), about, "counter" if name.endswith("_total") else "gauge"
    )
    for labels, value in samples:
        if value is not None:
            family.add_sample(name, dict(labels), float(value))
    return family
