"""What signals and risk say about simulated runs."""

import json

import pytest

from lusser.rules.signals import SIGNALS
from lusser_collector.common.records import Verdict
from tests.collector.risk.shop import history, refund, run, scores
from tests.collector.store.traces import agent, chat, rows, tool, trace_id

GOOD = refund("A102")


@pytest.mark.parametrize(
    ("changes", "finding", "step", "words"),
    [
        ([], ("missing_effect", "refund", None), 1, "`refund` that this run did not make"),
        ([refund("A102", 3)], ("differing_argument", "refund", "amount"), 2, "different `amount`"),
        ([GOOD, ("close", {}, "ok")], ("extra_effect", "close", None), 3, "a call to `close`"),
        ([GOOD, GOOD], ("extra_effect", "refund", None), 3, "Step 3 is a call to `refund`"),
        ([refund("A102", 30, "Card not valid")], ("tool_error", "refund", None), 2, "that failed"),
    ],
)
def test_a_silent_failure_is_found_and_explained(judged, send, changes, finding, step, words):
    send(*run(101, "A102", changes), *run(102, "A102", [refund("A102", 30.0)]))
    found = scores(judged)
    bad, good = found[trace_id(101)], found[trace_id(102)]
    assert bad["risk"] > 3 * good["risk"]
    assert (bad["finding"], bad["finding_tool"], bad["finding_argument"]) == finding
    assert bad["suspect_step"] == step
    assert words in bad["risk_reasons"][0]
    [peer] = [run_id for run_id in found if run_id in bad["risk_reasons"][0]]
    assert int(peer, 16) % 10 == 2, "the run that it is compared with has the same request"
    assert good["finding"] is None


def test_risk_works_without_verdicts(store, send):
    spans, verdicts = history()
    send(*spans)
    found = scores(store)
    good, bad = (
        [found[v.run_id]["risk"] for v in verdicts if v.success is it] for it in (True, False)
    )
    assert max(good) < min(bad)


def test_a_run_s_risk_sees_neither_its_verdict_nor_expected_tools(judged, send):
    before = scores(judged)
    for number in (1, 12, 23):
        name, was_good = trace_id(number), number % 7 > 1
        judged.judge([Verdict(name, not was_good, source="person")])
        after = scores(judged)
        assert after[name] == before[name]
        assert after != before, "other runs learn from it"
        before = after
    expected = {"lusser.expected_tools": ["close"]}
    send(*run(101, "A102", [GOOD]), *run(102, "A102", [GOOD], expected))
    assert rows(judged, "select count(*) from runs where flagged") == [(1,)]
    assert scores(judged)[trace_id(101)]["risk"] == scores(judged)[trace_id(102)]["risk"]


def test_reports_of_success_teach_until_verdicts_overturn_them(store, send):
    send(*(it for n in range(1, 11) for it in run(n, "A102", [GOOD], {"lusser.success": True})))
    assert store.learner.learn()["verdicts"] == 10
    store.judge([Verdict(trace_id(number), False, source="person") for number in (1, 2, 3)])
    assert store.learner.learn()["verdicts"] == 3


def test_steps_and_runs_have_their_signals(store, send):
    send(*run(1, "A1000", [refund("B9999"), refund("A1000", result="Error: closed")]))
    ending = ["change_never_made", "ended_on_error"]
    assert rows(store, "select signals from steps order by step") == [
        ([],),
        (["invented_identifier"],),
        (ending,),
    ]
    [(signals, reasons, step)] = rows(store, "select signals, risk_reasons, suspect_step from runs")
    assert (signals, step) == (["invented_identifier", *ending], 2)
    assert reasons == [SIGNALS[name].sentence for name in signals]


def test_an_error_that_repeats_a_guess_does_not_make_it_given(store, send):
    guess = ("get_order", {"order": "B9999"}, "There is no order B9999.")
    send(*run(1, "A1000", [guess, refund("B9999")]))
    assert rows(store, "select signals from steps where step = 3") == [(["invented_identifier"],)]


def test_an_identifier_counts_as_given_only_once_it_was_said(store, send):
    def said(*texts):
        messages = [{"role": "user", "content": text} for text in texts]
        return {"gen_ai.input.messages": json.dumps(messages)}

    send(
        agent(1, None, 0),
        chat(2, 1, 10, more=said("Find my order")),
        tool(3, 1, 20, "get_order", '{"id": "B9999"}'),
        chat(4, 1, 30, more=said("Find my order", "It is B9999")),
        tool(5, 1, 40, "get_invoice", '{"id": "B9999"}'),
    )
    assert rows(store, "select signals from steps order by step") == [
        (["guessed_identifier"],),
        ([],),
    ]


def test_what_was_not_recorded_gives_no_signal(store, send):
    [asked, look, change] = run(1, "A1000", [refund("B9999")])
    look.attributes["gen_ai.tool.call.result"] = None
    bare = [tool(id, 1, id, "get_order", None, None, trace=2) for id in (2, 3)]
    send(asked, look, change, agent(1, None, 0, trace=2), *bare)
    assert rows(store, "select signals from runs") == [([],), ([],)]


def test_a_run_that_is_still_going_is_not_blamed_for_what_it_has_yet_to_do(judged, send):
    send(*run(101, "A102", [])[1:])
    sql = f"select outcome, finding, risk < 0.5 from runs where run_id = '{trace_id(101)}'"
    assert rows(judged, sql) == [("running", None, True)]


@pytest.mark.parametrize(
    "arguments", ["", "{", "null", "[1e999]", '"x"', "[" * 5000, '{"\\t\\n": 1}']
)
def test_odd_runs_are_scored(store, send, arguments):
    steps = [tool(2 + at, 1, at, "a\x1e{peer}\n", arguments) for at in range(300)]
    send(agent(1, None, 0), *steps, agent(1, None, 0, trace=2))
    store.judge([Verdict(trace_id(1), False)])
    assert [0 < row["risk"] < 1 for row in scores(store).values()] == [True, True]
