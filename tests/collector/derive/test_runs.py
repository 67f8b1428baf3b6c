"""Which spans make a run, and how it ends."""

from datetime import UTC, datetime, timedelta

import pytest

from lusser_collector.analysis.timeline import read_spans, read_timeline
from lusser_collector.common.records import Sender, Verdict
from tests.collector.store.traces import agent, chat, encode, rows, span, tool, trace_id

RUN = {"lusser.run.id": "r"}


def test_children_first_are_a_running_run_until_the_root_arrives(store, send):
    send(tool(2, 1, 10), chat(3, 1, 20))
    assert rows(store, "select outcome, total_steps, duration_ms from runs") == [
        ("running", 1, None)
    ]
    send(agent(1, None, 0))
    assert rows(store, "select outcome, verified, duration_ms from runs") == [
        ("completed", False, 1000)
    ]


def test_silence_and_expiry_show_as_abandoned(store, send):
    send(tool(2, 1, -2 * 3600_000))
    send(agent(1, None, 0, {"lusser.run.ending": "waiting", "lusser.run.expires_at": 5.0}, trace=2))
    send(agent(1, None, 0, {"lusser.run.ending": "waiting", "lusser.run.expires_at": 4e9}, trace=3))
    assert rows(store, "select outcome from runs order by run_id") == [
        ("abandoned",),
        ("abandoned",),
        ("waiting",),
    ]


def test_an_agent_whose_parent_never_comes_is_one_run_with_the_gap_marked(store, send):
    send(agent(1, 99, 0), tool(2, 1, 10), span(3, 2, 10))
    assert rows(store, "select outcome from runs") == [("completed",)]
    assert read_spans(store, trace_id(1))["parent_missing"].to_pylist() == [True, False, False]
    assert read_timeline(store, trace_id(1))["kind"].to_pylist() == ["gap", "agent", "step"]


def test_plumbing_alone_is_kept_but_is_no_run(store, send):
    send(span(1, None, 0), span(2, 1, 1, {"gen_ai.operation.name": "create_agent"}))
    assert rows(store, "select (select count(*) from spans) a, (select count(*) from runs) b") == [
        (2, 0)
    ]


def test_a_named_run_spans_traces_and_takes_in_their_other_spans(store, send):
    send(chat(5, None, 5))
    assert rows(store, "select run_id from runs") == [(trace_id(1),)]
    send(agent(1, None, 0, RUN), tool(2, 1, 10))
    send(agent(1, None, 2000, RUN, trace=2), tool(2, 1, 2010, trace=2))
    assert rows(store, "select run_id, trace_id, total_steps, total_model_calls from runs") == [
        ("r", trace_id(1), 2, 1)
    ]


def test_one_trace_can_hold_two_runs(store, send):
    send(span(9, None, 0), agent(1, 9, 0, RUN), agent(2, 9, 0, {"lusser.run.id": "s"}))
    send(span(3, 2, 1), tool(4, 3, 2))
    assert rows(store, "select run_id, total_steps from runs order by 1") == [("r", 0), ("s", 1)]


def test_ids_that_redaction_changes_stay_distinct(store, send):
    send(*(agent(1, None, 0, {"lusser.run.id": f"u{n}@example.com"}, trace=n) for n in (1, 2)))
    found = rows(store, "select run_id from runs")
    assert len(found) == 2 and "example.com" not in str(found)


@pytest.mark.parametrize("run_id", ["it's", "a\0b", "x'); drop table store.spans; --", "$$", "?"])
def test_any_text_can_name_a_run(store, send, run_id):
    send(agent(1, None, 0, {"lusser.run.id": run_id}))
    send(tool(2, 1, 1, more={"lusser.run.id": run_id}, trace=2))
    assert rows(store, "select run_id, total_steps from runs") == [(run_id, 1)]


def test_spans_that_are_each_others_parents_do_no_harm(store, send):
    send(agent(1, 2, 0), tool(2, 1, 1), tool(3, 3, 2))
    assert rows(store, "select total_steps from runs") == [(2,)]


@pytest.mark.parametrize(
    ("raised", "outcome"),
    [
        ("ValueError", "failed"),
        ("asyncio.CancelledError", "cancelled"),
        ("GeneratorExit", "cancelled"),
        ("langgraph.errors.GraphInterrupt", "waiting"),
    ],
)
def test_what_the_root_raised_says_how_it_ended(store, send, raised, outcome):
    send(agent(1, None, 0, error="", events={"exception": {"exception.type": raised}}))
    assert rows(store, "select outcome from runs") == [(outcome,)]


def test_a_failed_sub_agent_does_not_fail_or_name_the_run(store, send):
    send(
        agent(1, None, 0),
        tool(2, 1, 1, lasts=9),
        agent(3, 2, 2, {"gen_ai.agent.name": "billing"}, lasts=1, error="no"),
    )
    assert rows(store, "select agent, outcome from runs") == [("support", "completed")]


def test_a_persons_verdict_outranks_a_programs_and_then_the_latest_stands(store, send):
    def judge(success, source, minutes):
        at = datetime.now(UTC) + timedelta(minutes=minutes)
        store.judge([Verdict("r", success, source, "j", at, "why")])
        return rows(store, "select outcome, verified, false_success, reason from runs")[0]

    send(agent(1, None, 0, RUN | {"lusser.success": True}))
    assert judge(False, "program", 1) == ("failed", True, True, "why")
    assert judge(True, "person", -10) == ("completed", True, False, None)
    assert judge(False, "program", 9) == ("completed", True, False, None)
    assert judge(False, "person", 0) == ("failed", True, True, "why")
    assert rows(store, "select count(*) from verdicts where run_id = 'r'") == [(5,)]


def test_a_run_that_reports_failure_is_no_false_success(store, send):
    send(agent(1, None, 0, RUN | {"lusser.success": False}))
    store.judge([Verdict("r", False, "person")])
    assert rows(store, "select outcome, false_success from runs") == [("failed", False)]


def test_a_verdict_may_come_first_and_name_the_trace(store, send):
    store.judge([Verdict(trace_id(1), False, note="mail jo@example.com")])
    send(agent(1, None, 0, RUN))
    assert rows(store, "select outcome, note from runs join verdicts using (run_id)") == [
        ("failed", "mail [REDACTED]")
    ]


def test_only_a_reviewer_sends_a_persons_verdict_and_signs_it(store):
    given = RUN | {
        "lusser.success": False,
        "lusser.verdict.source": "person",
        "lusser.verdict.by": "boss",
    }
    payload = encode(span(1, None, 0, given, name="lusser.verdict"))
    assert store.ingest([payload], sender=Sender("bot", may_review=False)).rejected == 1
    store.ingest([payload], sender=Sender("ana", may_review=True))
    assert rows(store, "select judged_by, (select count(*) from spans) from verdicts") == [
        ("ana", 0)
    ]


def test_labels_come_from_whichever_span_has_them(store, send):
    own = {"lusser.task": "t", "lusser.attributes.region": "eu", "plan": "pro", "user.id": "u1"}
    send(
        agent(1, None, 0, own),
        tool(
            2, 1, 1, more={"session.id": "s", "gen_ai.agent.version": "2", "lusser.task": "other"}
        ),
    )
    assert rows(store, "select task, version, conversation, principal, attributes from runs") == [
        ("t", "2", "s", "u1", '{"region":"eu","plan":"pro"}')
    ]


def test_a_run_with_huge_spans_is_shown_within_bounds(store, send):
    send(agent(1, None, 0), *(tool(n, 1, n, result="word " * 400_000) for n in (2, 3, 4)))
    assert read_timeline(store, trace_id(1))["name"].to_pylist() == ["support", *["search"] * 3]
    assert read_spans(store, trace_id(1)).nbytes < 50_000
