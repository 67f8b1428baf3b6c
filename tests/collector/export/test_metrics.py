import json
import re
from pathlib import Path
from types import SimpleNamespace

import pytest
from prometheus_client.parser import text_string_to_metric_families

import lusser as tracer
from lusser_collector import Filter, History
from lusser_collector.common.records import Verdict
from lusser_collector.export import metrics, totals
from lusser_collector.server.tokens import Tokens
from lusser_collector.store.store import Store
from tests.collector.dialects.test_frameworks import CAPTURES, requests_in
from tests.collector.export.histories import a_run
from tests.collector.server.harness import in_thread
from tests.collector.store.traces import agent, chat, encode, message, put, tool, trace_id


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    """It stands still, so that a busy machine does not make a reading count as costly."""
    clock = SimpleNamespace(monotonic=lambda: 0)
    monkeypatch.setattr(metrics, "time", clock)
    return clock


class Scrape:
    def __init__(self, collector, token=None):
        status, body, _ = collector.http("/metrics", token=token)
        assert status == 200, body
        families = text_string_to_metric_families(body.decode())
        self.samples = [sample for family in families for sample in family.samples]

    def __call__(self, name, **labels):
        return sum(s.value for s in self.named(name) if labels.items() <= s.labels.items())

    def named(self, name):
        return [sample for sample in self.samples if sample.name == f"lusser_{name}"]


@pytest.mark.slow
def test_the_estimate_is_there_once_verdicts_support_it(filled):
    history = History(filled)
    for run_id in history.runs(Filter(audit=True), limit=1)["run_id"].to_pylist():
        history.judge(run_id, True)
    for run_id in history.runs(Filter(audit=True))["run_id"].to_pylist():
        history.judge(run_id, False)
    with in_thread(filled) as collector:
        scrape = Scrape(collector)

    rate = scrape("completion_ratio", window="1h")
    for end in ("", "_low", "_high"):
        assert scrape(f"estimated_completion{end}_ratio", window="1h") == rate > 0


def test_the_figures_are_those_of_the_tables(filled):
    with in_thread(filled) as collector:
        scrape = Scrape(collector)
        [report] = History(filled).completion().to_pylist()
        cost = collector.value("select sum(cost_usd) from model_calls")

    assert [scrape("runs", outcome=name) for name in ("completed", "failed")] == [4, 1]
    assert scrape("flagged_runs", flag="low_confidence") == scrape("false_successes") == 1
    assert scrape("completion_ratio", window="1h", agent="support") == report["completion_rate"]
    assert scrape("completion_high_ratio", window="24h") == report["high"]
    assert not scrape.named("estimated_completion_ratio")  # too few runs are judged
    assert scrape("verified_ratio", window="1h") == report["verified_share"]
    assert (scrape("steps_total"), scrape("steps_total", failure="none")) == (7, 5)
    assert scrape("steps_total", tool="refund", failure="tool_error") == 1
    assert scrape("step_duration_seconds_bucket", tool="refund", le="0.005") == 1
    assert scrape("step_duration_seconds_count") == 7
    assert scrape("tokens_total", direction="input", model="gpt-4o-mini") == 10
    assert scrape("cost_usd_total") == cost > 0 < scrape("collector_database_bytes")


@pytest.mark.slow
def test_a_verdict_moves_a_run_and_counts_no_step_again(home):
    with in_thread(home) as collector:
        collector.owner().ingest([encode(*a_run(1), chat(8, 1, 5))])
        assert Scrape(collector)("runs", outcome="completed") == 1
        collector.owner().judge([Verdict(trace_id(1), False)])
        collector.owner().ingest([encode(tool(9, 1, 9))])
        scrape = Scrape(collector)

    assert [scrape("runs", outcome=name) for name in ("completed", "failed")] == [0, 1]
    assert (scrape("steps_total"), scrape("model_calls_total")) == (3, 1)


@pytest.mark.slow
def test_counters_do_not_fall_when_runs_are_removed_or_the_collector_restarts(home):
    with in_thread(home) as collector:
        collector.owner().ingest([encode(*a_run(1), *a_run(2))])
        assert Scrape(collector)("steps_total") == 4
    with Store(home, "test") as store, store.deriver.exclusively() as tables:
        for table in ("spans", "steps", "runs"):
            tables.cursor.execute(f"delete from store.{table}")
    with in_thread(home) as collector:
        collector.owner().ingest([encode(*a_run(3))])
        scrape = Scrape(collector)

    assert (scrape("steps_total"), scrape("runs")) == (6, 1)


def test_counters_go_on_from_a_file_of_format_1(home):
    labels = {"agent": "support", "tool": "search", "failure": "none"}
    saved = {"format": 1, "through": 0, "series": [["lusser_steps_total", labels, 40]]}
    with in_thread(home) as collector:
        (home / "metrics.json").write_text(json.dumps(saved))
        collector.owner().ingest([encode(*a_run(1))])
        scrape = Scrape(collector)

    assert [it.value for it in scrape.named("steps_total") if it.labels == labels] == [42]


def in_environment(name, *spans):
    request = message(*spans)
    put(request.resource_spans[0].resource, {"deployment.environment.name": name})
    return request.SerializeToString()


@pytest.mark.slow
def test_each_environment_has_its_own_series_also_after_a_restart(home):
    with in_thread(home) as collector:
        staging = in_environment("staging", agent(1, None, 0, error="crashed"), chat(2, 1, 1))
        collector.owner().ingest([staging, in_environment("production", *a_run(2))])
        Scrape(collector)
    with in_thread(home) as collector:
        collector.owner().ingest([in_environment("production", *a_run(3)), encode(*a_run(4))])
        scrape = Scrape(collector)

    def by_environment(name, **labels):
        found = (it for it in scrape.named(name) if labels.items() <= it.labels.items())
        return {it.labels.get("environment"): it.value for it in found}

    assert by_environment("completion_ratio") == {"staging": 0, "production": 1, None: 1}
    assert by_environment("runs", outcome="completed") == {"staging": 0, "production": 2, None: 1}
    assert by_environment("steps_total", failure="none") == {"production": 4, None: 2}
    assert by_environment("model_calls_total") == {"staging": 1}


@pytest.mark.slow
def test_environments_are_bounded(home):
    with in_thread(home) as collector:
        for first in (100, 200):
            runs = [in_environment(f"preview-{n}", *a_run(n)) for n in range(first, first + 15)]
            collector.owner().ingest(runs)
            scrape = Scrape(collector)

    assert (scrape("runs"), scrape("steps_total")) == (30, 60)
    for name in ("runs", "steps_total"):
        assert len({sample.labels["environment"] for sample in scrape.named(name)}) == 11


def test_a_tool_has_its_series_of_timeouts_before_the_first_one(filled):
    with in_thread(filled) as collector:
        samples = Scrape(collector).named("steps_total")

    wanted = {"tool": "log_in", "failure": "timeout"}
    assert [it.value for it in samples if wanted.items() <= it.labels.items()] == [0]


def test_a_call_without_a_span_is_counted_once_when_its_answer_shows(home):
    call = {"type": "tool_call", "id": "c", "name": "refund", "arguments": {}}
    reply = {"type": "tool_call_response", "id": "c", "response": "Error: unknown tool"}
    asks = {"gen_ai.output.messages": json.dumps([{"role": "assistant", "parts": [call]}])}
    hears = {"gen_ai.input.messages": json.dumps([{"role": "tool", "parts": [reply]}])}
    counts = []
    with Store(home, "test") as store:
        counted = totals.Totals(home)
        for one in (chat(2, 1, 1, more=asks), chat(3, 1, 5, more=hears), chat(4, 1, 9)):
            store.ingest([encode(one)])
            counted.update(store.query)
            counts.append(total(counted, "lusser_steps_total"))
    assert counts == [0, 1, 1]


def total(counted, name):
    return sum(value for (each, _), value in counted.series.items() if each == name)


@pytest.mark.slow
def test_real_captures_scraped_after_each_request_add_up_to_the_tables(home, shared_data):
    with Store(home, "test") as store:
        counted = totals.Totals(home)
        for capture in CAPTURES:
            for request in requests_in(shared_data / "frameworks" / capture):
                store.ingest([request.SerializeToString()])
                counted.update(store.query)
        stored = {name: store.query(f"from {name}").num_rows for name in ("steps", "model_calls")}
    assert {name: total(counted, f"lusser_{name}_total") for name in stored} == stored


@pytest.mark.slow
def test_labels_stay_bounded_however_many_names_come(home, monkeypatch):
    monkeypatch.setitem(totals.MAX_PAIRS, "tool", 5)
    with in_thread(home) as collector:
        for first in (100, 200):
            spans = [
                one
                for n in range(first, first + 70)
                for one in (
                    agent(1, None, 0, {"gen_ai.agent.name": f'{n}"\n\\' + "x" * 200}, trace=n),
                    tool(2, 1, 1, f"tool {n}", trace=n),
                )
            ]
            collector.owner().ingest([encode(*spans)])
            scrape = Scrape(collector)

    assert scrape("runs") == scrape("steps_total") == 140
    for name in ("runs", "steps_total"):
        assert len({sample.labels["agent"] for sample in scrape.named(name)}) == 51
    assert len({sample.labels["tool"] for sample in scrape.named("steps_total")}) <= 6
    assert max(len(text) for sample in scrape.samples for text in sample.labels.values()) == 100


def test_waiting_approvals_and_a_ledger_that_does_not_answer(home, tmp_path, monkeypatch):
    @tracer.tool(irreversible=True)
    def refund(order: str) -> str:
        """Pay the price of one order back to its customer. This cannot be undone."""

    with tracer.Executor([refund]).run("support") as run:
        run.call("refund", {"order": "7"})
    with in_thread(home) as collector:
        assert Scrape(collector)("waiting_approvals", state="pending") == 1
        (tmp_path / "ledger").write_text("This is no database. " * 100)
        monkeypatch.setenv("LUSSER_LEDGER", str(tmp_path / "ledger"))
        scrape = Scrape(collector)
    assert [sample.value for sample in scrape.named("ledger_up")] == [0]
    assert not scrape.named("waiting_approvals")


@pytest.mark.parametrize(("took", "rest"), [(1, 20), (3600, 300)])
def test_a_costly_reading_stands_for_a_while(home, clock, took, rest):
    clock.monotonic = iter([0, took, took + rest - 1, took + rest, took + rest]).__next__
    with in_thread(home) as collector:
        Scrape(collector)
        collector.owner().ingest([encode(*a_run(1))])
        assert [Scrape(collector)("runs") for _ in range(2)] == [0, 1]


def test_the_manual_lists_exactly_the_metrics_that_there_are(home):
    manual = (Path(__file__).parents[3] / "docs/reference/metrics.md").read_text("utf-8")
    listed = re.findall(r"\w+", " ".join(re.findall(r"^- (`.*?`): ", manual, re.MULTILINE)))

    with in_thread(home) as collector:
        page = collector.http("/metrics")[1].decode()
    assert sorted(listed) == sorted(re.findall(r"# TYPE lusser_(\w+)", page))


def test_it_needs_the_right_to_read(home):
    send, read = (Tokens(home).add(right, [right]) for right in ("send", "read"))
    with in_thread(home, require_token=True) as collector:
        assert [collector.http("/metrics", token=it)[0] for it in (None, send)] == [401, 403]
        assert Scrape(collector, read)("ledger_up") == 1
