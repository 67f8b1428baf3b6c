import json
import random
from datetime import timedelta

import pytest
from scipy.stats import ttest_rel

from lusser import LusserError
from lusser_collector import Filter
from tests.collector.analysis.samples import MIDNIGHT, model, one, rows, run, step, store, trials

V1, V2 = Filter(version="v1"), Filter(version="v2")


@pytest.mark.slow
def test_pairing_sets_aside_tasks_that_one_side_lacks():
    before = {"a": "11", "b": "11", "c": "10", "d": "00"}
    after = {"a": "11", "b": "00", "c": "00", "d": "01", "new": "11"}
    found = one(store(trials(before) + trials(after, version="v2")).compare(V1, V2))

    expected = ttest_rel([1, 0, 0, 0.5], [1, 1, 0.5, 0]).confidence_interval()
    assert (found["low"], found["high"]) == pytest.approx((-1, expected.high))
    assert (found["result"], found["paired_tasks"]) == ("cannot tell", 4)
    assert (found["tasks_lost"], found["tasks_won"]) == (2, 1)
    assert [task["task"] for task in found["changed_tasks"]] == ["b", "c", "d"]
    assert found["more_runs_needed"] > 100
    assert found["warnings"] == ["Runs left out, as the other side has none of their task: 2."]


def test_runs_without_tasks_are_compared_unpaired_with_cost_and_latency():
    before = [run(n < 20, model("small"), step(ms=89)) for n in range(40)]
    after = [run(None, model("big", cost=0.03), step(ms=39), version="v2")] * 40
    found = one(store(before + after).compare(V1, V2))

    assert (found["result"], found["difference"], found["paired_tasks"]) == ("better", 0.5, 0)
    assert (found["cost_change"], found["latency_change"]) == pytest.approx((2, -0.5))
    assert found["warnings"][0].startswith("The verified share differs: 100% of the base's runs")
    assert [(change["kind"], change["name"]) for change in found["changes"]] == [("model", "big")]


def test_a_side_without_runs_is_an_error_that_names_the_versions():
    with pytest.raises(LusserError, match=r"version 'v2'\. Choose from v1"):
        store([run()]).compare(V1, V2)
    with pytest.raises(LusserError, match="'v1' is not a filter"):
        store([run()]).compare("v1", "v2")


def night(broken):
    """Simulated: every tool fails now and then, and fetch times out in the minutes given."""
    chance, runs = random.Random(11), []
    for minute in range(260):
        steps = [
            step(tool, "tool_error", error=f"Bad gateway {minute}")
            if chance.random() < 0.1
            else step(tool)
            for tool in ("search", "fetch", "mail")
        ]
        if down := minute in broken and chance.random() < 0.8:
            steps[1] = step("fetch", "timeout", error=f"No answer after {minute} ms")
        stopped = {"ending": "stopped", "reason": "max_retries"} if down else {}
        done = None if down else chance.random() < 0.85
        runs.append(run(done, *steps, minute=minute, task=f"t{chance.randrange(30)}", **stopped))
    return store(runs)


@pytest.mark.slow
def test_a_tool_that_times_out_from_ten_past_two_is_named_first():
    history, at = night(range(130, 260)), MIDNIGHT + timedelta(hours=2, minutes=10)

    found = one(history.compare(Filter(until=at), Filter(since=at)))

    assert found["result"] == "worse"
    assert [(change["kind"], change["name"]) for change in found["changes"][:3]] == [
        ("tool", "fetch"),
        ("error", "fetch: No answer after # ms"),
        ("stop reason", "max_retries"),
    ]
    assert {c["tool"] for c in found["changes"] if c["beyond_chance"]} == {"fetch", None}
    for example in found["changes"][0]["example_runs"]:
        assert one(history.run(example))["started_at"] >= at
        assert ("fetch", "failed") in rows(history.steps(example), "tool", "status")


@pytest.mark.parametrize("end", [180, 260])
def test_a_drop_is_found_whether_or_not_it_lasts(end):
    drop = one(night(range(130, end)).drop())

    assert abs(drop["since"] - (MIDNIGHT + timedelta(minutes=130))) <= timedelta(minutes=6)
    assert (drop["until"] is None) == (end == 260)
    assert drop["rate_before"] > 0.7 > 0.3 > drop["rate_during"]
    assert drop["changes"][0]["name"] == "fetch"


def test_a_better_versions_drop_is_not_hidden_by_the_one_before():
    old = [run(n % 5 < 2, minute=n) for n in range(200)]
    new = [run(n < 240 or n % 2 == 0, version="v2", minute=n) for n in range(200, 280)]
    drop = one(store(old + new).drop())

    assert (drop["version"], drop["rate_before"]) == ("v2", 1)


@pytest.mark.slow
def test_windows_that_share_runs_get_a_warning():
    history = store([run(minute=n) for n in range(30)])
    ten, twenty = (MIDNIGHT + timedelta(minutes=n) for n in (10, 20))

    [warning] = one(history.compare(Filter(until=twenty), Filter(since=ten)))["warnings"]
    assert "both sides, which shrinks the difference: 10." in warning
    assert one(history.compare(Filter(until=ten), Filter(since=ten)))["warnings"] == []


def test_a_steady_night_has_no_drop():
    assert night(()).drop().num_rows == 0


def test_a_change_of_task_mix_is_named():
    before = trials({"easy": "1" * 30, "hard": "0" * 3})
    after = trials({"easy": "1" * 3, "hard": "0" * 30}, version="v2")
    found = one(store(before + after).compare(V1, V2))

    assert (found["result"], found["difference"]) == ("cannot tell", 0)
    assert (found["changes"][0]["kind"], found["changes"][0]["name"]) == ("task", "hard")


def gates(history, filter=None, **limits):
    return dict(rows(history.check(filter, **limits), "gate", "passed"))


def test_floors_and_ceilings():
    history = store([run(n < 7, model(cost=0.1), step(confidence=n / 10)) for n in range(10)])
    limits = {"max_flagged": 0.7, "max_cost_usd": 0.1, "max_latency_ms": 21, "min_verified": 1}

    assert all(gates(history, min_runs=10, min_completion=0.7, **limits).values())
    for gate, tighter in {
        "runs": {"min_runs": 11},
        "completion": {"min_completion": 0.71},
        "flagged": {"max_flagged": 0.69},
        "cost": {"max_cost_usd": 0.09},
        "latency": {"max_latency_ms": 20},
    }.items():
        assert [name for name, held in gates(history, **tighter).items() if not held] == [gate]
    assert not gates(history, min_completion=0.7, strict=True)["completion"]
    with pytest.raises(LusserError, match="from 0 to 1"):
        history.check(min_completion=70)


def test_what_cannot_be_measured_does_not_pass():
    history = store([run(), run(None, ending="waiting")])

    assert gates(history, max_cost_usd=9) == {"runs": True, "unfinished": False, "cost": False}
    assert gates(history, allow_unfinished=True) == {"runs": True}
    nothing = history.check(V2, min_completion=0).to_pylist()[0]
    assert not nothing["passed"]
    assert "Choose from v1" in nothing["detail"]


def test_a_baseline_gives_the_answer_that_compare_gives(tmp_path):
    names = [f"t{n}" for n in range(12)]
    history = store(
        trials(dict.fromkeys(names, "110"))
        + trials(dict.fromkeys(names, "110") | {"t0": "000"}, version="v2")
        + trials(dict.fromkeys(names, "000") | {"t0": "100"}, version="worse")
        + trials(dict.fromkeys(names[1:], "111"), version="partial")
        + [run(n < 9, version="alone") for n in range(10)]
    )
    path = tmp_path / "new" / "baseline.json"
    history.save_baseline(path, V1)

    last = history.check(V2, baseline=path).to_pylist()[-1]
    assert last["passed"]
    drop = one(history.compare(V1, V2))["smallest_visible_drop"]
    assert f"smallest drop that these runs could show is {drop * 100:.1f} points" in last["detail"]
    assert not gates(history, V2, baseline=path, strict=True)["baseline"]
    assert not gates(history, Filter(version="worse"), baseline=path)["baseline"]
    partial = gates(history, Filter(version="partial"), baseline=path)
    assert (partial["tasks"], partial["baseline"]) == (False, True)

    alone = Filter(version="alone")
    history.save_baseline(path, alone)
    found = one(history.compare(alone, V2))
    detail = history.check(V2, baseline=path).to_pylist()[-1]["detail"]
    assert f"({found['low'] * 100:+.1f} to {found['high'] * 100:+.1f})" in detail


def test_a_baseline_that_is_not_ours_is_refused_untouched(tmp_path):
    history, path = store(trials({"a": "1", "b": "1"})), tmp_path / "baseline.json"
    with pytest.raises(LusserError, match=r"no baseline at .*--save"):
        history.check(baseline=path)
    history.save_baseline(path)
    saved = path.read_text()
    for encoding in ("utf-8-sig", "utf-16"):
        path.write_text(saved, encoding, newline="\r\n")
        assert all(gates(history, baseline=path).values())

    for text, words in [
        (json.dumps(json.loads(saved) | {"lusser_baseline": 2}), "newer Lusser"),
        (saved.replace('"completed": 1', '"completed": 5'), "not a baseline"),
        (saved[:40], "not a baseline"),
        ("[]", "not a baseline"),
    ]:
        path.write_text(text)
        for use in (lambda: history.check(baseline=path), lambda: history.save_baseline(path)):
            with pytest.raises(LusserError, match=words):
                use()
        assert path.read_text() == text
