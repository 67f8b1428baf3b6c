"""Every way to give a score, and what is refused."""

import json
from datetime import UTC, datetime
from decimal import Decimal

import numpy as np
import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

import lusser
from lusser_collector import History
from lusser_collector.common.records import Score
from lusser_collector.importers.runs import score_span
from lusser_collector.otlp.from_json import parse_into
from tests.collector.server.test_signals import EVENT, LABEL, SCORE, evaluation, logs
from tests.collector.store.traces import agent, chat, message, rows, span, tool, trace_id

KEY = "sk-ant-api03-" + "a1B2" * 20


def scores(collector, trace, columns="name, value, label"):
    sql = f"select {columns} from scores where run_id = ? order by scored_at, name"
    return [tuple(row.values()) for row in collector.rows(sql, [trace_id(trace)])]


def test_code_scores_a_run_and_its_steps_during_it_and_after():
    with lusser.run("support", run_id="one") as run:
        run.score("relevant", np.True_, step=run.record("search", {}, "found").step)
        run.score("tone", "polite")
    before = History().run("one").select(["outcome", "verified", "duration_ms", "total_steps"])
    run.score("groundedness", Decimal("0.83"), comment=f"ann@example.com sent {KEY}")

    history = History()
    found = history.sql("from scores order by scored_at").to_pylist()
    assert [(it["name"], it["step"], it["value"], it["label"], it["kind"]) for it in found] == [
        ("relevant", 1, 1.0, None, "boolean"),
        ("tone", None, None, "polite", "label"),
        ("groundedness", None, 0.83, None, "number"),
    ]
    assert {(it["run_id"], it["source"], it["scored_by"]) for it in found} == {
        ("one", "program", "application")
    }
    assert "sent" in found[2]["comment"] and not {"ann@example.com", KEY} & {
        *found[2]["comment"].split()
    }
    assert history.run("one").select(before.column_names) == before and history.count() == 1


@pytest.mark.parametrize(
    ("name", "value", "step"),
    [
        *(("a", it, None) for it in (None, float("nan"), 1e300, [1], "", "x" * 201, 1j)),
        *((it, 1, None) for it in ("", " ", 7, "a\nb", "x" * 201)),
        *(("a", 1, it) for it in (0, True, "1", 2**31)),
    ],
)
def test_code_is_told_what_cannot_be_a_score(name, value, step):
    with lusser.run("support") as run, pytest.raises(lusser.LusserError, match="Give "):
        run.score(name, value, step=step)


def test_http_takes_one_or_a_list_before_or_after_the_run(collector, trace):
    run = {"run_id": trace_id(trace)}
    thumbs = run | {"name": "thumbs", "value": False, "source": "user"}
    assert collector.api("/api/scores", thumbs) == (200, {"stored": 1})
    collector.send("protobuf", message(agent(1, None, 0, trace=trace)))
    more = [run | {"name": "grounded", "value": 0.83}, run | {"name": "tone", "value": "5"}]
    assert collector.api("/api/scores", more) == (200, {"stored": 2})

    assert scores(collector, trace) == [
        ("thumbs", 0, None),
        ("grounded", 0.83, None),
        ("tone", None, "5"),
    ]
    sql = "select outcome, verified from runs where run_id = ?"
    assert collector.rows(sql, [trace_id(trace)]) == [{"outcome": "completed", "verified": False}]


def test_a_scorer_replaces_and_withdraws_only_its_own_score(collector, trace):
    def give(*given):
        run = {"run_id": trace_id(trace), "name": "thumbs", "source": "user"}
        assert collector.api("/api/scores", [run | each for each in given])[0] == 200
        return scores(collector, trace, "value, latest")

    ann, bob = {"scored_by": "ann@example.com"}, {"scored_by": "bob@example.com"}
    future = {"scored_at": "2999-01-01T00:00:00Z"}

    assert give(ann | future | {"value": 2}, ann | {"value": 1}, bob | {"value": 3}) == [
        (2, False),
        (1, True),
        (3, True),
    ]
    assert give(ann | {"error": "timeout"}, bob | {"withdrawn": True})[1:] == [
        (1, True),
        (3, False),
    ]
    assert "example.com" not in str(scores(collector, trace, "scored_by"))


@pytest.mark.parametrize(
    ("wrong", "told"),
    [
        ({"value": None}, "needs `value`"),
        ({"value": ""}, "needs `value`"),
        ({"value": [1]}, r"$.value"),
        ({"value": 1e200}, "is not a score"),
        ({"name": "x" * 201}, "cannot name a score"),
        ({"step": 0}, "from 1"),
        ({"run_id": " "}, "names no run"),
        ({"vaule": 1}, "vaule"),
        ({"scored_at": "soon"}, "scored_at"),
        ({"withdrawn": True}, "in its place"),
    ],
)
def test_a_bad_score_is_named_and_none_of_its_list_is_stored(collector, trace, wrong, told):
    good = {"run_id": trace_id(trace), "name": "a", "value": 1}

    status, answer = collector.api("/api/scores", [good, good | wrong])

    assert status == 400 and told in answer["message"] and "Score 2 " in answer["message"]
    assert scores(collector, trace) == []


def test_only_a_reviewer_gives_a_persons_score(collector, trace):
    given = {"run_id": trace_id(trace), "name": "a", "value": 1, "source": "person"}
    attributes = {"gen_ai.evaluation.name": "a", SCORE: 1, "lusser.score.source": "person"}

    assert collector.api("/api/scores", given)[0] == 403
    sent = message(span(1, None, 0, attributes, name="lusser.score", trace=trace))
    assert collector.send("protobuf", sent).response.partial_success.rejected_spans == 1
    collector.send("protobuf", logs(evaluation(trace, "a", attributes)), signal="logs")
    collector.owner().score([Score(trace_id(trace), "b", 1, source="person", scored_by="a@b.org")])

    assert scores(collector, trace, "source, scored_by") == [
        ("program", None),
        ("person", "a@b.org"),
    ]


def test_every_evaluation_event_is_a_score_once(collector, trace):
    given = {SCORE: 0.83, LABEL: "relevant", "gen_ai.evaluation.explanation": "mostly"}
    records = [
        evaluation(trace, "relevance", given),
        evaluation(trace, "toxicity", {SCORE: 0.0, "error.type": "timeout"}),
        evaluation(trace, "empty", {}),
    ]
    for _ in range(2):
        answer = collector.send("json", logs(*records), signal="logs")

    assert answer.response.partial_success.rejected_log_records == 1
    assert scores(collector, trace, "name, value, label, comment") == [
        ("relevance", 0.83, "relevant", "mostly")
    ]


def test_verdict_from_takes_the_named_score_from_any_way_in(collector, trace):
    collector.send("protobuf", message(agent(1, None, 0, trace=trace)))
    run = {"run_id": trace_id(trace)}
    given = [
        run | {"name": "graded", "value": 3, "comment": "wrong order"},
        run | {"name": "graded", "value": 5, "step": 1},
        run | {"name": "solved", "value": "unsure"},
        run | {"name": "grounded", "value": 0.83},
    ]

    collector.api("/api/scores", given)

    sql = "select outcome, reason from runs where run_id = ?"
    assert collector.rows(sql, [trace_id(trace)]) == [
        {"outcome": "failed", "reason": "wrong order"}
    ]
    assert len(scores(collector, trace)) == 4


@pytest.mark.parametrize("is_early", [True, False])
def test_a_score_on_a_span_finds_its_run_and_step(store, send, is_early):
    def on(number):
        return Score(trace_id(1), f"span {number}", 1, span_id=f"{number:016x}")

    event = {EVENT: {"gen_ai.evaluation.name": "event", LABEL: "pass"}}
    spans = [
        *(agent(n, None, n, {"lusser.run.id": f"twin-{n}"}) for n in (1, 2)),
        chat(3, 2, 3),
        tool(4, 2, 5),
        tool(5, 2, 7, "refund", events=event),
    ]
    steps = [lambda: store.score([on(1), on(3), on(4)]), lambda: send(*spans)]
    for do in steps if is_early else reversed(steps):
        do()
        store.catch_up()
    store.deriver.rebuild()
    send(*spans)

    assert rows(store, "select name, run_id, step from scores order by name") == [
        ("event", "twin-2", 2),
        ("span 1", "twin-1", None),
        ("span 3", "twin-2", None),
        ("span 4", "twin-2", 1),
    ]


def test_an_importer_attaches_a_score_as_a_span(store, send):
    send(agent(1, None, 0, {"lusser.run.id": "named"}))
    score = Score(trace_id(1), "thumbs", False, scored_at=datetime(2026, 1, 31, tzinfo=UTC))
    request = ExportTraceServiceRequest()
    document = {"resourceSpans": [{"scopeSpans": [{"spans": [score_span(score)]}]}]}
    parse_into(request, json.loads(json.dumps(document)))

    for _ in range(2):
        store.ingest([request.SerializeToString()])

    assert rows(store, "select run_id, value, kind, scored_at from scores") == [
        ("named", 0, "boolean", score.scored_at)
    ]
