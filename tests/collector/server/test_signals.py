"""Logs and metrics: named evaluations become verdicts, and the rest is answered and counted."""

import pytest
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.logs.v1.logs_pb2 import LogRecord

from lusser_collector.errors import BadInput
from lusser_collector.otlp.evaluations import pass_marks
from tests.collector.store.traces import agent, chat, message, put, trace_id

EVENT = "gen_ai.evaluation.result"
LABEL = "gen_ai.evaluation.score.label"
SCORE = "gen_ai.evaluation.score.value"


def logs(*records):
    return ExportLogsServiceRequest(resource_logs=[{"scope_logs": [{"log_records": records}]}])


def evaluation(trace, name, attributes, event=EVENT):
    record = LogRecord(trace_id=trace and trace.to_bytes(16), time_unix_nano=17 * 10**17)
    # This is `event_name`, as bytes because the lowest opentelemetry-proto has no such field.
    record.MergeFromString(bytes([12 << 3 | 2, len(event or "")]) + (event or "").encode())
    put(record, {"gen_ai.evaluation.name": name} | attributes)
    return record


def verdicts(collector, trace):
    sql = "select success, source, judged_by, note from verdicts where run_id = ?"
    return collector.rows(sql, [trace_id(trace)])


def test_a_named_evaluation_is_a_programs_verdict_once(collector, transport, trace):
    given = {LABEL: "fail", "gen_ai.evaluation.explanation": "wrong order"}
    for _ in range(2):  # before its run, and again as an exporter's retry
        collector.send(transport, logs(evaluation(trace, "solved", given)), signal="logs")
    collector.send(transport, message(agent(1, None, 0, trace=trace)))

    assert verdicts(collector, trace) == [
        {"success": False, "source": "program", "judged_by": "solved", "note": "wrong order"}
    ]
    assert (
        collector.value("select outcome from runs where run_id = ?", [trace_id(trace)]) == "failed"
    )


@pytest.mark.parametrize(
    ("name", "attributes", "successes"),
    [
        ("solved", {LABEL: "Pass"}, [True]),
        ("solved", {SCORE: 1}, [True]),
        ("solved", {SCORE: 0.0}, [False]),
        ("solved", {SCORE: 0.6, LABEL: "fail"}, [False]),
        ("graded", {SCORE: 4.0}, [True]),
        ("graded", {SCORE: 3.9, LABEL: "pass"}, [False]),
        ("relevance", {SCORE: 1.0, LABEL: "pass"}, []),
        ("solved", {SCORE: 0.0, "error.type": "timeout"}, []),
    ],
)
def test_what_counts_as_passing(collector, trace, name, attributes, successes):
    collector.send("protobuf", logs(evaluation(trace, name, attributes)), signal="logs")

    assert [verdict["success"] for verdict in verdicts(collector, trace)] == successes


def test_an_older_event_is_named_by_attribute_and_may_name_only_a_response(collector, trace):
    response = {"gen_ai.response.id": "response-17"}
    collector.send(
        "protobuf",
        message(agent(1, None, 0, trace=trace), chat(2, 1, 1, more=response, trace=trace)),
    )
    record = evaluation(None, "solved", {"event.name": EVENT, LABEL: "pass"} | response, event="")

    collector.send("protobuf", logs(record), signal="logs")

    assert [verdict["success"] for verdict in verdicts(collector, trace)] == [True]


def test_an_unreadable_evaluation_is_reported_and_the_rest_are_kept(collector, transport, trace):
    records = [
        evaluation(None, "solved", {LABEL: "pass"}),
        evaluation(trace, "solved", {SCORE: float("nan")}),
        evaluation(trace, "solved", {SCORE: 3}),
        evaluation(trace, "solved", {LABEL: "pass"}),
    ]

    answer = collector.send(transport, logs(*records), signal="logs")

    assert answer.response.partial_success.rejected_log_records == 3
    assert "pass mark" in answer.response.partial_success.error_message
    assert len(verdicts(collector, trace)) == 1


def test_other_logs_and_metrics_are_answered_quietly_and_counted(collector, transport):
    point = {"as_int": 3, "time_unix_nano": 1}
    counts = [{"name": "calls", "sum": {"data_points": [point], "aggregation_temporality": 2}}] * 3
    metrics = ExportMetricsServiceRequest(
        resource_metrics=[{"scope_metrics": [{"metrics": counts}]}]
    )
    before = collector.counters()

    answers = [
        collector.send(transport, logs(*[{"body": {"string_value": "hi"}}] * 2), signal="logs"),
        collector.send(transport, metrics, signal="metrics"),
    ]

    assert [(answer.status, answer.response.ByteSize()) for answer in answers] == [(200, 0)] * 2
    after = collector.counters()
    assert [after[name] - before[name] for name in ("logs_not_kept", "metrics_not_kept")] == [2, 3]


@pytest.mark.parametrize("setting", ["=1", "solved=", "solved=high", "solved=nan"])
def test_a_bad_pass_mark_is_refused(setting):
    with pytest.raises(BadInput, match="Write it like"):
        pass_marks([setting])
