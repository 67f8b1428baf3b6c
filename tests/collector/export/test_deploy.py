"""What the files in deploy/ must say. Tempo and Grafana themselves are not run."""

import json
import re
import shlex
from pathlib import Path
from urllib.parse import parse_qsl, urlencode, urlsplit

import yaml

from lusser_collector import History
from lusser_collector.common.records import Verdict
from lusser_collector.server.tokens import Tokens
from lusser_dashboard import site, url
from tests.collector.server.harness import in_thread
from tests.collector.store.traces import agent, encode, tool, trace_id

DEPLOY = Path(__file__).parents[3] / "deploy"
DASHBOARD = (DEPLOY / "grafana" / "dashboards" / "lusser.json").read_text()


def read(name):
    return yaml.safe_load((DEPLOY / name).read_text())


def test_tempo_keeps_old_spans_large_traces_and_a_backlog():
    tempo = read("tempo.yaml")
    limits = tempo["overrides"]["defaults"]

    assert tempo["storage"]["trace"]["wal"]["ingestion_time_range_slack"] == "336h"
    assert limits["global"]["max_bytes_per_trace"] > 5_000_000
    assert limits["ingestion"]["max_traces_per_user"] > 10_000


def test_the_provisioned_data_source_answers_each_panels_search(home):
    sources = read("grafana/provisioning/datasources/lusser.yaml")["datasources"]
    [source] = [it for it in sources if it["type"] == "jaeger"]
    token = Tokens(home).add("grafana", ["read"])
    secret = source["secureJsonData"]["httpHeaderValue1"]
    secret = secret.replace("$__file{/run/tokens/grafana}", token)
    host = urlsplit(source["url"]).netloc
    headers = {"Host": host, source["jsonData"]["httpHeaderName1"]: secret}
    panels = [it for it in json.loads(DASHBOARD)["panels"] if it["datasource"]["type"] == "jaeger"]
    refused = [tool(n, 1, n, "refund", error="no", trace=at) for at in (2, 3) for n in (2, 3, 4)]
    runs = [agent(1, None, 0, error="crashed"), *(agent(1, None, 0, trace=n) for n in (2, 3, 4))]
    found = {}
    with in_thread(home, require_token=True) as collector:
        collector.owner().ingest([encode(*runs, *refused, tool(2, 1, 1, trace=4))])
        collector.owner().judge([Verdict(trace_id(3), True)])
        for panel in panels:
            tags = dict(tag.split("=", 1) for tag in shlex.split(panel["targets"][0]["tags"]))
            asked = urlencode({"service": "support", "tags": json.dumps(tags)})
            traces = collector.api(f"/api/traces?{asked}", headers=headers)[1]["data"]
            # A panel's link gives the trace's id to the page of a run.
            opened = (History(home).run(trace["traceID"]) for trace in traces)
            found[panel["title"]] = [run["run_id"][0].as_py() for run in opened]

    assert found == {"Failed runs of $agent": [trace_id(1)], "Risky runs of $agent": [trace_id(2)]}


def test_the_panels_link_to_pages_and_parameters_that_the_dashboard_has():
    links = [urlsplit(it) for it in re.findall(r'"url": "\$\{lusser_url:raw\}(.*)"', DASHBOARD)]
    names = {name for link in links for name, _ in parse_qsl(link.query)}

    assert len(links) == DASHBOARD.count('"url"') > 10
    assert {link.path.removeprefix("/") for link in links} <= site._PAGES.keys()
    assert names <= {*url.SCOPE, *url.LISTING, "run"}
