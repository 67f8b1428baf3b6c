"""Counters of steps and model calls, which only ever grow.

Sums over the tables would fall when retention removes runs, and Prometheus reads a fall as a
restart. So each row is added once, when it is new, and the totals are kept in the home.
"""

import json
from pathlib import Path

from lusser_collector.durable import read_saved, write_private
from lusser_collector.export.paging import Query
from lusser_collector.records import Json

FILE_NAME = "metrics.json"
OTHER = "(other)"
MAX_AGENTS = 50
MAX_PAIRS = {"tool": 500, "model": 100}  # of an agent and a tool, and of an agent and a model
BUCKETS = (0.005, 0.025, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 300.0)  # seconds

AGENT = f"""case
    when agent is null then '(unknown)'
    when agent in (
        select agent from store.runs where agent is not null
        group by agent order by count(*) desc, agent limit {MAX_AGENTS}
    ) then left(agent, 100)
    else '{OTHER}' end"""

Labels = tuple[tuple[str, str], ...]

_FORMAT = 1
_LATENCY = f"""
    [{", ".join(f"count(*) filter (latency_ms <= {1000 * bound})" for bound in BUCKETS)},
        count(latency_ms)] as buckets,
    sum(latency_ms) / 1000 as seconds"""

# A run that is derived again has all its rows written anew. Those that are really new have a new
# span; a call that never got a span becomes known with the model call that follows it.
_NEW = """
    with touched as (
        select run_id, trace_ids, {agent} as agent, first_batch > {after} as is_new
        from store.runs where batch > {after}
    ),
    arrived as (
        select trace_id, span_id from store.spans where batch > {after}
            and trace_id in (select unnest(trace_ids) from touched where not is_new)
    ),
    older_calls as (
        select run_id, span_id, steps_before, (trace_id, span_id) in (
            select (trace_id, span_id) from arrived) as has_arrived
        from store.model_calls
        where batch > {after} and run_id in (select run_id from touched where not is_new)
    ),
    older_steps as (
        select step.run_id, step.step from store.steps step
        left join older_calls asking using (run_id, span_id)
        asof left join older_calls following
            on following.run_id = step.run_id and following.steps_before >= step.step
        where step.batch > {after} and step.run_id in (select run_id from touched where not is_new)
            and if(asking.span_id is not null and following.span_id is not null,
                following.has_arrived,
                (step.trace_id, step.span_id) in (select (trace_id, span_id) from arrived))
    ),
    new_steps as not materialized (
        select agent, failure, latency_ms,
            if(failure = 'unknown_tool', '(unknown)', left(tool, 100)) as name
        from store.steps join touched using (run_id)
        where batch > {after} and status <> 'waiting'
            and (is_new or (run_id, step) in (select (run_id, step) from older_steps))
    ),
    new_calls as not materialized (
        select agent, error is not null as failed, latency_ms, input_tokens, output_tokens,
            cost_usd, coalesce(left(model, 100), '(unknown)') as name
        from store.model_calls join touched using (run_id)
        where batch > {after}
            and (is_new or (trace_id, span_id) in (select (trace_id, span_id) from arrived))
    )
    select derived_through as through, (
        select list(it order by count desc) from (
            select agent, {tool} as name, failure, count(*) as count, {latency}
            from new_steps group by 1, 2, 3) it
    ) as steps, (
        select list(it order by count desc) from (
            select agent, {model} as name, failed, count(*) as count, {latency},
                sum(input_tokens)::double as input, sum(output_tokens)::double as output,
                sum(cost_usd) as cost,
                count(*) filter (cost_usd is null and not failed) as unpriced
            from new_calls group by 1, 2, 3) it
    ) as calls
    from store.progress
"""


def _commonest(table: str, most: int) -> str:
    names = f"select name from {table} group by name order by count(*) desc, name limit {most}"
    return f"if(name in ({names}), name, '{OTHER}')"


class Totals:
    def __init__(self, home: Path) -> None:
        self._path = home / FILE_NAME
        remedy = "Delete it, and the counters start again."
        self._through, self.series = read_saved(self._path, _FORMAT, _totals, remedy) or (0, {})
        self._saved = self._through
        labels = [dict(labels) for _, labels in self.series]
        self._agents = {each["agent"] for each in labels}
        self._pairs = {
            kind: {(each["agent"], each[kind]) for each in labels if kind in each}
            for kind in MAX_PAIRS
        }

    def update(self, query: Query) -> None:
        sql = _NEW.format(
            after=self._through,
            agent=AGENT,
            latency=_LATENCY,
            tool=_commonest("new_steps", MAX_PAIRS["tool"]),
            model=_commonest("new_calls", MAX_PAIRS["model"]),
        )
        [new] = query(sql, None).to_pylist()
        for row in new["steps"] or ():
            labels = self._labels("tool", row)
            failure = (("failure", row["failure"] or "none"),)
            self._add("lusser_steps_total", labels + failure, row["count"])
            self._add_latency("lusser_step_duration_seconds", labels, row)
        for row in new["calls"] or ():
            labels = self._labels("model", row)
            status = (("status", "failed" if row["failed"] else "ok"),)
            self._add("lusser_model_calls_total", labels + status, row["count"])
            self._add("lusser_unpriced_model_calls_total", labels, row["unpriced"])
            self._add("lusser_cost_usd_total", labels, row["cost"])
            for direction in ("input", "output"):
                self._add(
                    "lusser_tokens_total", (*labels, ("direction", direction)), row[direction]
                )
            self._add_latency("lusser_model_call_duration_seconds", labels, row)
        self._through = new["through"]

    def save(self) -> None:
        if self._saved != self._through:
            series = [(name, dict(labels), value) for (name, labels), value in self.series.items()]
            saved = {"format": _FORMAT, "through": self._through, "series": series}
            write_private(self._path, json.dumps(saved))
            self._saved = self._through

    def _labels(self, kind: str, row: Json) -> Labels:
        """A name keeps its series for good, so those that come after the limit share one."""
        agent, name, pairs = row["agent"], row["name"], self._pairs[kind]
        if agent not in self._agents and len(self._agents - {OTHER}) >= MAX_AGENTS:
            agent = OTHER
        if (agent, name) not in pairs and len(pairs) >= MAX_PAIRS[kind]:
            name = OTHER
        self._agents.add(agent)
        pairs.add((agent, name))
        return ("agent", agent), (kind, name)

    def _add(self, name: str, labels: Labels, amount: float | None) -> None:
        if amount is not None:
            self.series[name, labels] = self.series.get((name, labels), 0) + amount

    def _add_latency(self, name: str, labels: Labels, row: Json) -> None:
        if row["seconds"] is not None:
            for bound, count in zip((*BUCKETS, "+Inf"), row["buckets"], strict=True):
                self._add(f"{name}_bucket", (*labels, ("le", str(bound))), count)
            self._add(f"{name}_count", labels, row["buckets"][-1])
            self._add(f"{name}_sum", labels, row["seconds"])


def _totals(saved: Json) -> tuple[int, dict[tuple[str, Labels], float]]:
    return int(saved["through"]), {
        (name, (*labels.items(),)): float(value) for name, labels, value in saved["series"]
    }
