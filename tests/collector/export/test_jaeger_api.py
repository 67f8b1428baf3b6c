"""Jaeger's query API. test_real_jaeger.py compares it with Jaeger itself."""

import json
import math
import shutil
from unittest.mock import MagicMock
from urllib.parse import quote, urlencode

import pytest

from lusser_collector.common.records import Verdict
from lusser_collector.export.jaeger import services
from lusser_collector.export.jaeger import traces as shown_traces
from lusser_collector.export.jaeger.parameters import read_search
from lusser_collector.server import jaeger
from lusser_collector.server.tokens import Tokens
from lusser_collector.store.reading import trace_search, traces
from lusser_collector.store.store import Store
from tests.collector.export.histories import SECRET, a_run, tables
from tests.collector.server.harness import in_thread
from tests.collector.store.traces import (
    START,
    agent,
    chat,
    encode,
    message,
    put,
    span,
    tool,
    trace_id,
)


def get(collector, path, **parameters):
    status, answer = collector.api(f"/api/{path}?{urlencode(parameters, doseq=True)}")
    assert status == 200, answer
    return answer.get("data", answer)


def search(collector, tags=None, service="support", **more):
    """The numbers of the traces that are found."""
    found = get(collector, "traces", service=service, tags=json.dumps(tags or {}), **more)
    return [int(trace["traceID"], 16) for trace in found]


def tags_of(collector, number):
    """By the number of each span."""
    [trace] = get(collector, f"traces/{number:x}")
    return {
        int(span["spanID"], 16): {tag["key"]: tag["value"] for tag in span["tags"]}
        for span in trace["spans"]
    }


def sent_by(service, *spans):
    request = message(*spans)
    put(request.resource_spans[0].resource, {"service.name": service})
    return request.SerializeToString()


@pytest.fixture(autouse=True)
def fresh_lists(monkeypatch):
    """On a busy machine a list is slow enough to be reused."""
    monkeypatch.setattr(services, "_CHEAP_SECONDS", math.inf)


@pytest.fixture(scope="module")
def collector(filled_once, tmp_path_factory):
    home = shutil.copytree(filled_once, tmp_path_factory.mktemp("jaeger") / "home")
    with in_thread(home) as collector:
        scores = [
            {"run_id": trace_id(1), "name": "grounded", "value": 0.25},
            {"run_id": trace_id(1), "name": "tone", "value": "curt"},
            {"run_id": trace_id(1), "name": "relevant", "value": False, "step": 1},
            {"run_id": trace_id(2), "name": "grounded", "value": 0.9},
            {"run_id": "resumed", "name": "thumbs", "value": True},
        ]
        assert collector.api("/api/scores", scores)[0] == 200
        yield collector


def test_services_are_agents_and_other_senders(collector):
    assert get(collector, "services") == ["lusser-scores", "lusser-verdicts", "shop", "support"]
    assert get(collector, "services/shop/operations") == ["POST /chat", "no run"]
    assert get(collector, "services/nobody/operations") == []
    assert get(collector, "dependencies") == [
        {"parent": "shop", "child": "support", "callCount": 2}
    ]
    assert get(collector, "dependencies", endTs=START // 10**6 - 1, lookback=1000) == []


def test_what_is_derived_is_on_the_first_span_of_the_run_and_on_its_steps(collector):
    [run] = collector.rows("from runs where run_id = ?", [trace_id(1)])
    shown = tags_of(collector, 1)
    expected = {
        "lusser.run.id": trace_id(1),
        "lusser.outcome": "failed",
        "lusser.verified": True,
        "lusser.false_success": True,
        "lusser.flags": ",".join(run["flags"]),
        "lusser.risk": round(run["risk"], 3),
        "lusser.scores.grounded": 0.25,
        "lusser.scores.tone": "curt",
    }

    assert {key: shown[1][key] for key in expected} == expected
    assert "low_confidence" in shown[3]["lusser.step.flags"]
    assert shown[3]["lusser.step.scores.relevant"] is False
    assert [number for number, tags in shown.items() if "lusser.outcome" in tags] == [1]
    twins = tags_of(collector, 5)
    assert [twins[n].get("lusser.outcome") for n in (1, 2, 3)] == [None, "completed", "completed"]
    assert SECRET not in str(tags_of(collector, 2))


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        ({}, [5, 4, 3, 2, 1]),
        ({"lusser.outcome": "completed", "lusser.verified": "false"}, [5, 2]),
        ({"lusser.run.id": "resumed"}, [4, 3]),
        ({"lusser.run.id": "twin-2", "gen_ai.tool.name": "search"}, []),
        ({"lusser.run.id": "twin-3", "gen_ai.tool.name": "search"}, [5]),
        ({"lusser.flags": "low_confidence"}, [1]),
        ({"lusser.flags": "low_confidence,loop"}, []),
        ({"lusser.step.flags": "low_confidence", "gen_ai.tool.name": "refund"}, []),
        ({"lusser.risk": ">0"}, [5, 4, 3, 2, 1]),
        ({"lusser.risk": ">1"}, []),
        ({"lusser.risk": "high"}, []),
        ({"lusser.scores.grounded": "<0.5"}, [1]),
        ({"lusser.scores.grounded": ">=0.25"}, [2, 1]),
        ({"lusser.scores.grounded": ">0.25"}, [2]),
        ({"lusser.scores.thumbs": "true"}, [4, 3]),
        ({"lusser.scores.relevant": "false"}, []),
        ({"error": "true", "gen_ai.tool.name": "fetch"}, [1]),  # it came without an error status
        ({"error": "true", "gen_ai.tool.name": "search"}, []),
        ({"lusser.attributes.ratio": "1"}, [1]),
        ({"lusser.attributes.code": "7"}, []),
        ({"gen_ai.tool.name": "log"}, []),
        ({"' or true --\0": "') or ('' = '", "lusser.scores.'": "'"}, []),
    ],
    ids=str,
)
def test_a_search_by_tags(collector, tags, expected):
    assert search(collector, tags) == expected


def test_a_search_by_name_time_and_duration(collector):
    began = (START + 10 * 10**6) // 1000  # the second run

    assert search(collector, limit=2) == [5, 4]
    assert search(collector, service="shop") == [6, 5]
    assert search(collector, service="shop", operation="no run") == [6]
    assert search(collector, start=began, end=began) == [2]
    assert search(collector, end=began - 1) == [1]
    assert search(collector, minDuration="2ms", maxDuration="0.002001s") == [1]
    assert search(collector, minDuration="1s1us") == []
    assert search(collector, tag="gen_ai.tool.name:log_in") == [2]


def searches_for_each_tag(trace):
    for one in trace["spans"]:
        process = trace["processes"][one["processID"]]
        fields = [field for log in one["logs"] for field in log["fields"]]
        for tag in (*one["tags"], *process["tags"], *fields):
            typed = tag["value"] if tag["type"] == "string" else json.dumps(tag["value"])
            yield process["serviceName"], tag["key"], typed


@pytest.mark.slow
def test_each_kind_of_tag_that_is_shown_finds_its_trace(collector):
    wanted = {
        (service, key): (value, int(trace["traceID"], 16))
        for name in get(collector, "services")
        for trace in get(collector, "traces", service=name, start=1)
        for service, key, value in searches_for_each_tag(trace)
    }

    assert len(wanted) > 50
    for (service, key), (value, number) in wanted.items():
        assert number in search(collector, {key: value}, service, start=1), (service, key, value)


def test_a_verdict_or_a_score_opens_by_the_id_that_a_search_gives(collector):
    for service, count in (("lusser-verdicts", 3), ("lusser-scores", 5)):
        found = get(collector, "traces", service=service, start=1)
        assert len(found) == count
        assert [get(collector, f"traces/{trace['traceID']}")[0] for trace in found] == found


def test_several_traces_by_id_and_one_that_is_unknown(collector):
    _, answer = collector.api("/api/traces?traceID=2&traceID=abc&traceID=1")

    assert [int(trace["traceID"], 16) for trace in answer["data"]] == [2, 1]
    assert answer["errors"] == [{"msg": "trace not found", "traceID": "abc"}]
    for path in ("/api/traces/abc", f"/api/traces/{'f' * 32}", "/api/v3/traces/abc"):
        assert collector.api(path)[0] == 404


def test_version_3_answers_in_otlp(collector):
    resources = get(collector, f"v3/traces/{trace_id(1)}")["result"]["resourceSpans"]
    spans = [span for it in resources for scope in it["scopeSpans"] for span in scope["spans"]]

    assert get(collector, "v3/services") == {"services": get(collector, "services")}
    operations = get(collector, "v3/operations", service="shop")["operations"]
    assert operations[0] == {"name": "POST /chat", "spanKind": "server"}
    assert [span["traceId"] for span in spans] == [trace_id(1)] * 5
    assert {"key": "lusser.outcome", "value": {"stringValue": "failed"}} in spans[0]["attributes"]


@pytest.mark.parametrize(
    ("path", "named"),
    [
        ("traces", "service"),
        ("traces/order-17", "lusser.run.id"),
        ("traces?service=a&limit=many", "limit"),
        ("traces?service=a&start=1.5", "start"),
        ("traces?service=a&minDuration=5", "minDuration"),
        ("traces?service=a&minDuration=2s&maxDuration=1s", "maxDuration"),
        ("traces?service=a&tags=error", "tags"),
        ("traces?service=a&tags=%7B%22a%22:1%7D", "tags"),
        ("traces?service=a&tag=error", "tag"),
        ("dependencies?lookback=1d", "lookback"),
    ],
)
def test_a_bad_request_names_its_fault_in_jaegers_format(collector, path, named):
    status, answer = collector.api(f"/api/{path}")

    assert status == answer["errors"][0]["code"] == 400 and answer["data"] is None
    assert named in answer["errors"][0]["msg"]


def test_the_largest_numbers_are_no_fault(collector):
    most = "9" * 19
    assert search(collector, start=-1, end=most, limit=most, maxDuration=f"{most}h")
    assert search(collector, start=most, end=most) == []
    assert get(collector, "dependencies", endTs=most, lookback=most)


def test_a_proxys_own_page_may_ask_but_no_other_page(collector):
    def status(path, site, **more):
        return collector.http(path, headers={"Sec-Fetch-Site": site, **more})[0]

    assert status("/api/services", "same-origin") == 200
    assert status("/api/services", "same-origin", Host="page.example") == 403
    assert status("/api/services", "same-site") == status("/api/services", "cross-site") == 403
    assert status("/api/status", "same-origin") == 403


def test_an_answer_is_bounded_and_says_so(collector, monkeypatch):
    monkeypatch.setattr(jaeger, "MAX_ANSWER_BYTES", 1)
    monkeypatch.setattr(traces, "MAX_SPANS", 2)
    monkeypatch.setattr(traces, "PAGE_SPANS", 2)
    _, answer = collector.api("/api/traces?service=support&tag=gen_ai.agent.name:support")

    [trace] = answer["data"]
    assert "Only the first 1 traces" in answer["errors"][0]["msg"]
    assert len(trace["spans"]) == 2 and "first 2 spans" in trace["warnings"][0]


def test_a_search_that_cannot_check_enough_traces_is_refused(collector, monkeypatch):
    monkeypatch.setattr(shown_traces, "_MAX_SECONDS", -1)
    status, answer = collector.api("/api/traces?service=support&tag=gen_ai.usage.input_tokens:1")

    assert status == 400 and "time range" in answer["errors"][0]["msg"]


def test_a_download_imports_as_the_same_runs(collector, lusser, tmp_path):
    found = get(collector, "traces", service="support")
    (tmp_path / "download.json").write_text(json.dumps({"data": found}))

    assert lusser("import", tmp_path / "download.json", home=tmp_path / "other")[0] == 0
    names = ["steps", "model_calls"]
    assert tables(tmp_path / "other", names) == tables(collector.home, names)


def test_it_needs_the_right_to_read_and_takes_any_name_of_a_service(home):
    name = "team/ü 100%'s"
    send, read = (Tokens(home).add(right, [right]) for right in ("send", "read"))
    with in_thread(home, require_token=True) as collector:
        assert collector.api("/api/services", token=read)[1]["data"] == []
        collector.owner().ingest([sent_by(name, span(1, None, 0, name="GET /"))])
        for route in jaeger.routes(MagicMock()):
            path = route.path_format.format(name="a", id="1")
            assert [collector.http(path, token=it)[0] for it in (None, send)] == [401, 403]
        _, operations = collector.api(f"/api/services/{quote(name)}/operations", token=read)
        _, found = collector.api(f"/api/traces?service={quote(name)}", token=read)

    assert operations["data"] == ["GET /"] and len(found["data"]) == 1


@pytest.mark.slow
def test_the_archive_is_covered_and_a_late_verdict_shows(filled, lusser):
    with in_thread(filled) as collector:

        def answers():
            found = get(collector, "traces", service="support", tag="error:true")
            return found, get(collector, "traces/5"), get(collector, "services"), search(collector)

        before = answers()
        assert lusser("archive", "--older-than", "0s")[0] == 0
        assert collector.value("select count(*) from store.runs") == 0
        assert answers() == before
        collector.owner().ingest([encode(agent(1, None, 50, trace=7))])
        collector.owner().judge([Verdict(trace_id(2), False)])
        assert search(collector) == [7, 5, 4, 3, 2, 1]
        assert search(collector, {"lusser.outcome": "failed"}) == [2, 1]


def test_the_newest_are_found_however_far_back_they_are(home, monkeypatch):
    """Each run's step comes after the next runs began, so the order is that of the traces."""
    monkeypatch.setattr(trace_search, "_MIN_RUNS", 1)
    spans = [
        one
        for n in range(1, 151)
        for one in (
            agent(1, None, n, trace=n),
            tool(2, 1, 400 - n, f"every {n % 25}", trace=n),
        )
    ]
    with Store(home, "test") as store:
        store.ingest([encode(*spans)])

        def found(**given):
            asked = read_search([("service", "support"), ("limit", "2"), *given.items()])
            return [int(it["traceID"], 16) for it in shown_traces.find_traces(store.query, asked)]

        assert found(tag="gen_ai.operation.name:execute_tool") == [150, 149]
        assert found(tag="gen_ai.tool.name:every 0") == [150, 125]
        assert found(tag="gen_ai.tool.name:every 1", end=str(START // 1000 + 400_000)) == [126, 101]
        assert found(tag="gen_ai.tool.name:every 1", start=str(START // 1000 + 399_000)) == [1]


def test_long_texts_are_whole_unless_the_trace_is_too_large(home, monkeypatch):
    said = json.dumps([{"role": "user", "parts": [{"type": "text", "content": "word " * 9000}]}])
    with Store(home, "test") as store:
        store.ingest([encode(*a_run(1), chat(9, 1, 5, more={"gen_ai.input.messages": said}))])

        def shown():
            [trace] = shown_traces.get_traces(store.query, [trace_id(1)])
            return trace.spans[-1].attributes["gen_ai.input.messages"], trace.to_json()["warnings"]

        assert shown() == (said, None)
        asked = read_search([("service", "support"), ("tag", f"gen_ai.input.messages:{said}")])
        assert len([*shown_traces.find_traces(store.query, asked)]) == 1
        monkeypatch.setattr(traces, "MAX_BYTES", 10_000)
        start, [warning] = shown()

    assert start == said[:1000] + "…" and "lusser export" in warning
