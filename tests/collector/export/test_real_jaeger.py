"""Our query API beside Jaeger 1.31's, and under Jaeger's own UI. Everything is on loopback."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import requests

from lusser_cli.demo.day import Day
from lusser_collector.export.jaeger.tags import is_derived
from tests.collector.dialects.test_frameworks import CAPTURES, requests_in
from tests.collector.export.programs import data
from tests.collector.server.harness import in_thread, wait_until

pytestmark = pytest.mark.slow

EVERYTHING = {"start": 1, "end": 4 * 10**15, "limit": 9999}
# Jaeger 1.31 has no OTLP. These tags tell of the Zipkin JSON that it is sent, or cannot survive it.
OF_THE_FORMAT = ("internal.span.format", "error.message", "lusser.otlp", "span.kind")
SEARCHES = [
    {},
    {"limit": 3},
    {"minDuration": "1ms", "limit": 5},
    {"minDuration": "2us", "maxDuration": "1.5s"},
    {"tags": '{"error": "true"}'},
    {"tags": '{"error": "true", "gen_ai.operation.name": "execute_tool"}', "limit": 2},
    {"tags": '{"lusser.low_confidence": "true"}'},
    {"tags": '{"lusser.low_confidence": "false", "lusser.step": "2"}'},
    {"tags": '{"lusser.success": "false"}'},
    {"tags": '{"span.kind": "client"}'},
    {"tags": '{"no": "such tag"}'},
]


def comparable(trace):
    """Zipkin JSON has only text values, no links, no process tags, and no duration of 0."""

    def tags(span):
        return {
            tag["key"]: as_value(tag["value"])
            for tag in span["tags"]
            if tag["key"] not in OF_THE_FORMAT and not is_derived(tag["key"])
        }

    return {
        span["spanID"]: (
            span.keys() - {"flags"},
            *(span[name] for name in ("traceID", "operationName", "startTime")),
            max(1, span["duration"]),
            trace["processes"][span["processID"]]["serviceName"],
            [it for it in span["references"] if it["refType"] == "CHILD_OF"],
            tags(span),
            sorted(log["timestamp"] for log in span["logs"]),
        )
        for span in trace["spans"]
    }


def as_value(value):
    try:
        return json.loads(value)
    except (TypeError, ValueError):
        return value


def assert_the_same_answers(ours, theirs, searches, operations=3):
    def both(path, **parameters):
        return [data(f"{url}/api/{path}", **parameters) or [] for url in (ours, theirs)]

    def found(**parameters):
        mine, real = (
            {trace["traceID"]: comparable(trace) for trace in answer}
            for answer in both("traces", **EVERYTHING | parameters)
        )
        assert mine.keys() == real.keys(), parameters
        assert mine == real, parameters
        return mine

    services, real = both("services")
    assert services == sorted(real) != []
    for service in services:
        names, real = both(f"services/{service}/operations")
        assert names == sorted(real)
        for search in (*searches, *({"operation": name} for name in names[:operations])):
            found(service=service, **search)
        everything = found(service=service)
        starts = sorted(span[3] for trace in everything.values() for span in trace.values())
        found(service=service, start=starts[len(starts) // 3], end=starts[len(starts) // 2])
        [mine], [real] = both(f"traces/{min(everything)}")
        assert mine.keys() == real.keys() and comparable(mine) == comparable(real)
    mine, real = both("dependencies", endTs=4 * 10**12, lookback=4 * 10**12 - 1)
    assert mine == sorted(real, key=lambda link: (link["parent"], link["child"]))


def send_to_jaeger(jaeger, lusser, collector):
    zipkin, query = jaeger
    assert lusser("export", "--to", zipkin)[0] == 0
    stored = collector.value("""
        select (select count(*) from spans) + (select count(*) from store.verdicts)
            + (select count(*) from store.scores)""")

    def held():
        return {
            (span["traceID"], span["spanID"])
            for service in data(f"{query}/api/services") or ()
            for trace in data(f"{query}/api/traces", service=service, **EVERYTHING)
            for span in trace["spans"]
        }

    wait_until(lambda: len(held()) == stored)
    return query


def test_the_demo_gets_the_same_answers_from_both(jaeger, lusser, filled, monkeypatch):
    monkeypatch.setattr("lusser_cli.demo.day.TRIALS", 1)
    Day().play()
    with in_thread(filled) as collector:
        query = send_to_jaeger(jaeger, lusser, collector)
        assert_the_same_answers(collector.http_url, query, SEARCHES)

        def outline(url):
            answer = requests.get(url, timeout=30)
            return answer.status_code, answer.json() | {"errors": bool(answer.json()["errors"])}

        for path in (
            *("traces/abcdef", "traces/xyz", "traces", "traces?service=nobody"),
            *("traces?service=support&minDuration=5", "traces?service=support&tags=error"),
        ):
            assert outline(f"{collector.http_url}/api/{path}") == outline(f"{query}/api/{path}")


def test_real_frameworks_get_the_same_answers_from_both(jaeger, lusser, home, shared_data):
    with in_thread(home) as collector:
        sent = (it for name in CAPTURES for it in requests_in(shared_data / "frameworks" / name))
        collector.owner().ingest([request.SerializeToString() for request in sent])
        query = send_to_jaeger(jaeger, lusser, collector)
        assert_the_same_answers(collector.http_url, query, [{"tag": "error:true"}], operations=1)


@contextmanager
def proxy(pages, api):
    """Jaeger's pages over another server's API. The browser's headers are passed on."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            url = (api if self.path.startswith("/api/") else pages) + self.path
            answer = requests.get(url, headers=dict(self.headers), timeout=60)
            self.send_response(answer.status_code)
            self.send_header("Content-Type", answer.headers["Content-Type"])
            self.end_headers()
            self.wfile.write(answer.content)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def test_jaegers_ui_finds_and_draws_a_run_from_our_routes(
    jaeger, browser, home, monkeypatch, tmp_path
):
    from playwright.sync_api import expect

    monkeypatch.setattr("lusser_cli.demo.day.TRIALS", 1)
    Day().play()
    with (
        in_thread(home) as collector,
        proxy(jaeger[1], collector.http_url) as url,
        browser.new_page(viewport={"width": 1400, "height": 1000}) as page,
    ):
        runs = collector.rows("from runs where outcome = 'failed' and failed_steps > 0")
        tags = json.dumps({"lusser.outcome": "failed", "error": "true"})
        asked = {"service": runs[0]["agent"], "tags": tags, **EVERYTHING}
        page.goto(requests.Request("GET", f"{url}/search", params=asked).prepare().url)
        expect(page.locator(".ResultItemTitle").first).to_be_visible()
        page.screenshot(path=tmp_path / "search.png")

        page.goto(f"{url}/trace/{runs[0]['trace_id']}")
        sql = "select count(*) from spans where trace_id = ?"
        expect(page.locator(".span-name")).to_have_count(
            collector.value(sql, [runs[0]["trace_id"]])
        )
        expect(page.locator(".SpanBarRow--errorIcon").first).to_be_visible()
        page.locator(".span-name").first.click()
        page.get_by_text("Tags", exact=False).first.click()
        expect(outcome := page.locator("tr", has_text="lusser.outcome")).to_contain_text("failed")
        outcome.scroll_into_view_if_needed()
        page.screenshot(path=tmp_path / "trace.png")
