"""Against Jaeger, Prometheus and Compose themselves, on loopback."""

import json
import math
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from lusser_cli.demo.day import Day
from lusser_collector import History
from lusser_collector.export import forwarding, metrics
from lusser_collector.server.tokens import Tokens
from tests.collector.export.histories import tables
from tests.collector.export.programs import addresses, data, program, running
from tests.collector.export.test_forwarding import wait_for_forwarding
from tests.collector.server.harness import in_thread, wait_until
from tests.collector.store.traces import agent, chat, encode, tool
from tests.tracer.otlp_servers import http_receiver

pytestmark = pytest.mark.slow

DEPLOY = Path(__file__).parents[3] / "deploy"


def test_jaeger_finds_demo_runs_by_low_confidence_and_by_error(jaeger, lusser, home, monkeypatch):
    zipkin, query = jaeger
    monkeypatch.setattr("lusser_cli.demo.day.TRIALS", 1)
    Day().play()
    history = History(home)
    [name] = history.sql("select distinct agent from runs")["agent"].to_pylist()

    assert lusser("export", "--to", zipkin)[0] == 0

    def traces(**tags):
        tags = {key.replace("__", "."): value for key, value in tags.items()}
        return data(f"{query}/api/traces", service=name, limit=9999, tags=json.dumps(tags))

    stored = history.sql("from spans").num_rows
    wait_until(lambda: sum(len(trace["spans"]) for trace in traces()) == stored)
    failed_steps = traces(error="true", gen_ai__operation__name="execute_tool")
    for found, condition in (
        (traces(lusser__low_confidence="true"), "low_confidence"),
        (failed_steps, "status = 'failed'"),
    ):
        expected = history.sql(f"select trace_id from steps where {condition}")[0].to_pylist()
        assert {trace["traceID"].zfill(32) for trace in found} == set(expected) != set()


def test_runs_forwarded_to_jaeger_come_back_from_it(jaeger, lusser, filled, tmp_path):
    zipkin, query = jaeger
    with in_thread(filled, forward=[zipkin]) as collector:
        wait_for_forwarding(collector)

    def everything():
        traces = [
            trace
            for service in ("support", "lusser-verdicts")
            for trace in data(f"{query}/api/traces", service=service, start=1)  # not just 2 days
        ]
        return sum(len(trace["spans"]) for trace in traces) == 15 + 3 and traces

    (tmp_path / "download.json").write_text(json.dumps({"data": wait_until(everything)}))
    assert lusser("import", tmp_path / "download.json", home=tmp_path / "other")[0] == 0
    sql = "select * exclude attributes from runs order by all"  # Jaeger adds tags of its own
    assert History(tmp_path / "other").sql(sql) == History(filled).sql(sql)
    names = ["steps", "model_calls", "verdicts"]
    assert tables(tmp_path / "other", names) == tables(filled, names)


def test_promtool_passes_the_alert_rules_and_each_has_a_test():
    folder = DEPLOY / "prometheus"
    subprocess.run([program("promtool"), "test", "rules", folder / "alerts.test.yml"], check=True)

    alerts = [part.split()[0] for part in (folder / "alerts.yml").read_text().split("- alert:")[1:]]
    assert all(
        f"alertname: {name}\n" in (folder / "alerts.test.yml").read_text() for name in alerts
    )


def test_prometheus_scrapes_it_and_every_panel_has_data(home, tmp_path, monkeypatch):
    monkeypatch.setattr(forwarding, "_POLL_SECONDS", 0.1)
    # On a busy machine only a reused answer beats the scrape's timeout, and the counters must rise.
    monkeypatch.setattr(metrics, "_MAX_REUSE_SECONDS", 5)
    address = addresses(["web"])["web"]
    token = Tokens(home).add("prometheus", ["read"])
    (tmp_path / "token").write_text(token + "\n")
    shutil.copy(DEPLOY / "prometheus" / "alerts.yml", tmp_path)
    dashboard = json.loads((DEPLOY / "grafana" / "dashboards" / "lusser.json").read_text())
    targets = [target for panel in dashboard["panels"] for target in panel["targets"]]
    empty = [target["expr"] for target in targets if "expr" in target]
    variables = {"$agent": ".*", "$environment": ".*", "$window": "1h", "$__rate_interval": "5m"}
    traces = iter(range(1, 10_000))

    def has_data(expression):
        for name, value in variables.items():
            expression = expression.replace(name, value)
        found = data(f"http://{address}/api/v1/query", query=expression)["result"]
        return any(math.isfinite(float(series["value"][1])) for series in found)

    def all_have_data():
        n = next(traces)
        steps = tool(2, 1, 1, trace=n), tool(3, 1, 2, error="down", trace=n)
        collector.owner().ingest(
            [encode(agent(1, None, 0, trace=n), chat(4, 1, 3, trace=n), *steps)]
        )
        empty[:] = [expression for expression in empty if not has_data(expression)]
        return not empty

    with (
        http_receiver() as web,
        in_thread(home, require_token=True, forward=[web.url]) as collector,
    ):
        config = (DEPLOY / "prometheus" / "prometheus.yml").read_text().replace("15s", "2s")
        config = config.replace("lusser:4318", collector.http_url.removeprefix("http://"))
        (tmp_path / "config.yml").write_text(config.replace("/run/tokens/prometheus", "token"))
        command = [
            program("prometheus"),
            f"--config.file={tmp_path / 'config.yml'}",
            f"--storage.tsdb.path={tmp_path / 'data'}",
            f"--web.listen-address={address}",
        ]
        with running(command, f"http://{address}/-/ready"):
            wait_until(all_have_data, 120)
            scraped = data(f"http://{address}/api/v1/label/__name__/values")
            groups = data(f"http://{address}/api/v1/rules")["groups"]
        page = collector.http("/metrics", token=token)[1]

    subprocess.run([program("promtool"), "check", "metrics"], input=page, check=True)
    rules = " ".join(rule["query"] for group in groups for rule in group["rules"])
    assert set() < set(re.findall(r"lusser_\w+", rules)) <= set(scraped)


@pytest.mark.parametrize("more", [[], ["-f", DEPLOY / "compose.forward.yaml"]])
def test_compose_accepts_the_files_and_their_mounts_exist(more):
    files = ["-f", DEPLOY / "compose.yaml", *more]
    command = [program("docker-compose"), *files, "config", "--format=json"]
    services = json.loads(subprocess.check_output(command))["services"].values()

    mounts = [mount for service in services for mount in service.get("volumes", ())]
    assert {Path(mount["source"]).exists() for mount in mounts if mount["type"] == "bind"} == {True}
    ports = [port for service in services for port in service.get("ports", ())]
    assert {port["host_ip"] for port in ports} == {"127.0.0.1"}
