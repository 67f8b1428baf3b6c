from datetime import UTC, datetime, timedelta

import pytest

from lusser import LusserError
from lusser_collector import Filter, History
from lusser_collector.analysis.hints import choices, why_empty
from tests.collector.analysis.samples import MIDNIGHT, model, one, rows, run, step, store

HOSTILE = "x'); drop table runs; -- $agent %"


@pytest.fixture
def history():
    timeout = step("pay", "timeout", error="Gateway asleep")
    return store(
        [
            run(False, timeout, step(confidence=0.2), id="old-flagged", task="t", minute=1),
            run(True, step("pay"), step("mail", "timeout"), id="reviewed", minute=2),
            run(True, model("big"), id="new", minute=3, input="Where is my Parcel?", agent=HOSTILE),
            run(None, id="new-2", attributes={"tier": 2, "vip": True}, conversation="c", minute=4),
        ]
    )


def ids(history, **conditions):
    return history.runs(Filter(**conditions))["run_id"].to_pylist()


def test_flagged_and_unreviewed_runs_come_first_and_pages_do_not_overlap(history):
    assert ids(history) == ["reviewed", "old-flagged", "new-2", "new"]
    history.judge("reviewed", False, source="person", note="No e-mail")

    pages = [rows(history.runs(limit=3, offset=at), "run_id", "why") for at in (0, 3)]
    assert pages == [
        [
            ("old-flagged", "failed; 1 step failed; low confidence on 1 step"),
            ("new-2", None),
            ("new", None),
        ],
        [("reviewed", "looked fine but was judged failed (No e-mail); 1 step failed")],
    ]
    assert history.count(Filter(flagged=True, unreviewed=True)) == 1


def test_every_condition(history):
    trace = one(history.run("new-2"))["trace_id"]
    cases = [
        ({"agent": HOSTILE}, ["new"]),
        ({"task": "t", "version": "v1"}, ["old-flagged"]),
        ({"since": "2025-03-01T01:02+01:00", "until": "2025-03-01 00:03"}, ["reviewed"]),
        ({"where": {"tier": 2, "vip": True}}, ["new-2"]),
        ({"where": {"tier": "2", "vip": "true"}}, ["new-2"]),
        ({"where": {"model": "big"}}, ["new"]),
        ({"where": {HOSTILE: HOSTILE}}, []),
        ({"conversation": "c"}, ["new-2"]),
        ({"outcome": "failed"}, ["old-flagged"]),
        ({"flag": "low_confidence"}, ["old-flagged"]),
        ({"tool": "pay"}, ["reviewed", "old-flagged"]),
        ({"tool": "pay", "failure": "timeout"}, ["old-flagged"]),
        ({"search": "parcel"}, ["new"]),
        ({"search": "ASLEEP"}, ["old-flagged"]),
        ({"search": trace[:20].upper()}, ["new-2"]),
        ({"search": "%_"}, []),
        ({"task": 0}, []),
    ]
    for conditions, expected in cases:
        assert ids(history, **conditions) == expected, conditions


def test_a_filter_reaches_steps_and_model_calls(history):
    assert rows(history.tools(Filter(task="t")), "tool", "calls") == [("pay", 1), ("look_up", 1)]
    assert history.models(Filter(task="t")).num_rows == 0
    assert rows(choices(history, "tool", 9, Filter(task="t")), "value") == [("look_up",), ("pay",)]


def test_an_empty_answer_is_explained(history):
    def why(**conditions):
        return why_empty(history, Filter(**conditions))

    assert why(version="v1") is None
    assert why(task="t", version="v9") == "No run has the version 'v9'. Choose from v1."
    assert why(where={"teir": 2}) == "No run has the attribute 'teir'. Choose from tier, vip."
    assert why(where={"tier": "3"}) == "No run has the tier '3'. Choose from 2."
    assert "Choose from pay, " in why(tool="pya")
    assert "They span 2025-03-01 00:01 to 2025-03-01 00:04 UTC" in why(since="1h")
    assert why(task="t", outcome="completed") == (
        "No run meets all of task, outcome at once. Drop one."
    )


def test_an_empty_history_says_how_to_begin():
    assert "lusser import" in why_empty(History())


def test_times():
    now = datetime.now(UTC)
    assert abs(Filter(since="1.5h").since - (now - timedelta(minutes=90))) < timedelta(minutes=5)
    assert Filter(since="2025-03-01").since == Filter(since=MIDNIGHT.date()).since == MIDNIGHT
    latest = Filter(since="2:10").since
    assert (latest.hour, latest.minute) == (2, 10)
    assert now - timedelta(days=1) < latest <= datetime.now(UTC)
    for text in ("yesterday", "01/02/2025", "9" * 30 + "d", "25:00", ""):
        with pytest.raises(LusserError, match="is not a time"):
            Filter(until=text)
    with pytest.raises(LusserError, match="not before"):
        Filter(since="1h", until="2h")


def test_a_run_is_found_by_id_then_prefix_then_trace(history):
    trace = one(history.run("reviewed"))["trace_id"]

    for name, found in [("new", "new"), ("old", "old-flagged"), (trace.upper(), "reviewed")]:
        assert one(history.run(name))["run_id"] == found
    assert rows(history.steps("old"), "step", "tool") == [(1, "pay"), (2, "look_up")]
    assert history.spans("old").num_rows == 3
    assert history.timeline("old")["kind"].to_pylist() == ["agent", "step", "step"]
    with pytest.raises(LusserError, match="several runs, such as new, new-2"):
        history.run("ne")
    for name in ("", "zzz"):
        with pytest.raises(LusserError, match="See `lusser runs`"):
            history.steps(name)


def test_where_a_run_parts_from_a_good_one():
    find, refund = step("find", arguments={"a": 1, "b": 2}), step("refund", arguments={"sum": 5})
    history = store(
        [
            run(None, find, task="t", id="unverified"),
            run(True, step("find", arguments={"b": 2, "a": 1}), refund, task="t", id="good"),
            run(False, find, step("cancel"), task="t", id="tool"),
            run(False, find, step("refund", arguments={"sum": 50}), task="t", id="arguments"),
            run(False, find, task="t", id="short"),
            run(False, find, refund, task="t", id="same"),
            run(False, find, id="alone"),
        ]
    )

    for name, place, words in [
        ("tool", 2, "called cancel; the good run called refund"),
        ("arguments", 2, "different arguments"),
        ("short", 2, "left out a call to refund"),
        ("same", None, "what was said"),
    ]:
        good = one(history.good_run(name))
        assert (good["run_id"], good["parts_at"]) == ("good", place)
        assert words in good["difference"]
    assert history.good_run("alone").num_rows == 0


def test_sql_takes_parameters_and_never_cuts(history):
    assert one(history.sql("select run_id from runs where agent = ?", [HOSTILE]))["run_id"] == "new"
    with pytest.raises(LusserError, match="limit of 3 rows"):
        history.sql("from runs", max_rows=3)


def test_the_good_run_is_a_clean_one_even_of_another_version():
    history = store(
        [
            run(False, step(), task="t", version="v2", id="bad"),
            run(True, step(failure="timeout"), task="t", version="v2", id="lucky"),
            run(True, step(), step(), task="t", version="v1", id="clean"),
        ]
    )
    assert one(history.good_run("bad"))["run_id"] == "clean"


def test_a_timedelta_is_an_age_and_not_a_time_of_day():
    before = datetime.now(UTC)
    since = Filter(since=timedelta(hours=3)).since

    assert before <= since + timedelta(hours=3) <= datetime.now(UTC)


@pytest.mark.parametrize(
    ("slip", "told"),
    [
        (lambda: Filter(version=["v1", "v2"]), "one value"),
        (lambda: Filter(where="region=eu"), "not a mapping"),
        (lambda: History("http://127.0.0.1:9"), "url="),
        (lambda: History().backtest(15), "not a budget"),
    ],
)
def test_a_slip_in_a_notebook_is_named(slip, told):
    with pytest.raises(LusserError, match=told):
        slip()
