"""Counters of steps and model calls, which only ever grow.

Sums over the tables would fall when retention removes runs, and Prometheus reads a fall as a
restart. So each row is added once, when it is new, and the totals are kept in the home.
"""

import json
from collections.abc import Callable
from pathlib import Path

import pyarrow as pa

from lusser_collector.common.durable import read_saved, write_private
from lusser_collector.common.records import Json
from lusser_collector.store.reading.metrics import (
    BUCKETS,
    MAX_AGENTS,
    MAX_ENVIRONMENTS,
    MAX_NAMES,
    OTHER,
    select_new_calls,
)

FILE_NAME = "metrics.json"
MAX_PAIRS = dict(MAX_NAMES)  # of an agent and a tool, and of an agent and a model

Labels = tuple[tuple[str, str], ...]

_FORMAT = 1
# These series begin at 0 with a tool's first call, because Prometheus counts only what a series
# gains after its first sample.
_TOOL_FAILURES = ("timeout", "tool_error", "outcome_unknown")


class Totals:
    def __init__(self, home: Path) -> None:
        self._path = home / FILE_NAME
        remedy = "Delete it, and the counters start again."
        self._through, self.series = read_saved(self._path, _FORMAT, _totals, remedy) or (0, {})
        self._saved = self._through
        labels = [dict(labels) for _, labels in self.series]
        self._agents = {each["agent"] for each in labels}
        self._environments = {each.get("environment", "") for each in labels}
        self._pairs = {
            kind: {(each["agent"], each[kind]) for each in labels if kind in each}
            for kind in MAX_PAIRS
        }

    def update(self, query: Callable[[str], pa.Table]) -> None:
        [new] = query(select_new_calls(after=self._through)).to_pylist()
        for row in new["calls"] or ():
            labels = self._labels(row["kind"], row["agent"], row["environment"], row["name"])
            if row["kind"] == "tool":
                self._add("lusser_steps_total", labels, row["count"], failure=row["outcome"])
                for failure in _TOOL_FAILURES:
                    self._add("lusser_steps_total", labels, 0, failure=failure)
                self._add_latency("lusser_step_duration_seconds", labels, row)
            else:
                self._add("lusser_model_calls_total", labels, row["count"], status=row["outcome"])
                self._add("lusser_unpriced_model_calls_total", labels, row["unpriced"])
                self._add("lusser_cost_usd_total", labels, row["cost"])
                self._add("lusser_tokens_total", labels, row["input"], direction="input")
                self._add("lusser_tokens_total", labels, row["output"], direction="output")
                self._add_latency("lusser_model_call_duration_seconds", labels, row)
        self._through = new["through"]

    def save(self) -> None:
        if self._saved != self._through:
            series = [(name, dict(labels), value) for (name, labels), value in self.series.items()]
            saved = {"format": _FORMAT, "through": self._through, "series": series}
            write_private(self._path, json.dumps(saved))
            self._saved = self._through

    def _labels(self, kind: str, agent: str, environment: str, name: str) -> Labels:
        """A series is never dropped, so new names past the limit share the label `(other)`."""
        pairs = self._pairs[kind]
        if agent not in self._agents and len(self._agents - {OTHER}) >= MAX_AGENTS:
            agent = OTHER
        named = self._environments - {"", OTHER}
        if environment and environment not in named and len(named) >= MAX_ENVIRONMENTS:
            environment = OTHER
        if (agent, name) not in pairs and len(pairs) >= MAX_PAIRS[kind]:
            name = OTHER
        self._agents.add(agent)
        self._environments.add(environment)
        pairs.add((agent, name))
        return *run_labels(agent, environment).items(), (kind, name)

    def _add(self, name: str, labels: Labels, amount: float | None, **more: str) -> None:
        if amount is not None:
            key = name, (*labels, *more.items())
            self.series[key] = self.series.get(key, 0) + amount

    def _add_latency(self, name: str, labels: Labels, row: Json) -> None:
        if row["seconds"] is not None:
            for bound, count in zip((*BUCKETS, "+Inf"), row["buckets"], strict=True):
                self._add(f"{name}_bucket", labels, count, le=str(bound))
            self._add(f"{name}_count", labels, row["buckets"][-1])
            self._add(f"{name}_sum", labels, row["seconds"])


def run_labels(agent: str, environment: str) -> dict[str, str]:
    return {"agent": agent} | ({"environment": environment} if environment else {})


def _totals(saved: Json) -> tuple[int, dict[tuple[str, Labels], float]]:
    return int(saved["through"]), {
        (name, (*labels.items(),)): float(value) for name, labels, value in saved["series"]
    }
