"""Coding agents' log events become runs, though a turn's events come in several requests."""

import json

from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest

from lusser_collector.dialects.agent_events import turn_id
from lusser_collector.otlp.from_json import parse_into
from tests.collector.importers import agent_logs


def send(collector, transport, records, session):
    text = json.dumps(agent_logs.logs(records)).replace('"s2"', json.dumps(session))
    parse_into(request := ExportLogsServiceRequest(), json.loads(text))
    assert collector.send(transport, request, signal="logs").status == 200


def test_codex_s_events_find_their_prompt_in_an_earlier_request(collector, transport):
    events, session = agent_logs.codex_events(), f"{transport}@example.com"  # which is redacted
    # The first turn's last call comes after the next prompt, and one request comes twice.
    for part in (events[:3], events[3:5], events[6:], events[5:6], events[3:5]):
        send(collector, transport, part, session)

    runs = collector.rows(
        "select agent, version, outcome, failed_steps, total_model_calls, input_tokens, input "
        "from runs where conversation = (select conversation from runs "
        "where trace_id = ? limit 1) order by started_at",
        [first_turn(session)],
    )
    assert [tuple(run.values()) for run in runs] == [
        ("codex", "0.146.0", "completed", 1, 2, 300, None),
        ("codex", "0.146.0", "failed", 0, 1, None, "Again."),
    ]


def first_turn(session):
    return turn_id(session, agent_logs.codex_events()[0]["timeUnixNano"])
