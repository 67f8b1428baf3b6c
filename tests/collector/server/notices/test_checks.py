"""What in the history raises a notice, and what clears it."""

import json
import random
from datetime import UTC, datetime
from functools import partial

import pytest

from lusser_collector import Filter, History
from lusser_collector.client import connect
from lusser_collector.errors import BadInput
from lusser_collector.server.notices import patterns, queries, quiet, rates
from tests.collector.analysis.samples import MIDNIGHT, run, step, store

DAY = 24 * 60


def ago(minutes):
    return (datetime.now(UTC) - MIDNIGHT).total_seconds() / 60 - minutes


def runs(count, success, *steps, until, every=1, **labels):
    """`until` is how many minutes ago the last one began."""
    return [run(success, *steps, minute=ago(until + n * every), **labels) for n in range(count)]


@pytest.fixture
def connection(home):
    with connect(home) as opened:
        yield opened


@pytest.fixture
def watch(connection):
    """Stores runs, and gives the notices that follow. A second look must find no more."""
    memory = {}

    def look(check, new=()):
        if new:
            store(new)
        notices = [*check(connection, memory)]
        memory.update(json.loads(json.dumps(memory)))
        assert [*check(connection, memory)] == []
        return notices

    return look


def test_completion_falls_in_one_environment_and_recovers(watch):
    check = partial(rates.check, rates.COMPLETION)
    live, staging = ({"attributes": {"environment": name}} for name in ("live", "staging"))
    always_bad = runs(40, False, until=10, **staging)
    assert watch(check, runs(60, True, until=200, **live) + always_bad) == []
    assert watch(check, runs(2, False, until=190, **live)) == []
    [fell] = watch(check, runs(6, False, until=180, **live))
    assert fell.text == (
        "Completion of `support` in `live` has fallen: 0 of the last 8 runs completed, "
        "against 100.0% before."
    )
    assert fell.page.startswith("/runs?agent=support&environment=live&outcome=unsuccessful&since=")
    linked = Filter(environment="live", outcome="unsuccessful", since=fell.fields["since"])
    assert History().count(linked) == 8
    assert watch(check, runs(5, True, until=170, **live)) == []
    [back] = watch(check, runs(12, True, until=100, **live))
    assert (back.status, back.key) == ("resolved", fell.key)
    assert back.text.endswith("has recovered: 17 of the last 20 runs completed.")
    [again] = watch(check, runs(20, False, until=10, **live))
    assert again.status == "firing"


def test_a_tool_that_fails_from_its_first_call_is_news_and_a_refused_call_is_not(watch):
    check = partial(rates.check, rates.TOOLS)
    calls = [step("pay", "timeout"), step("find", "invalid_arguments"), step("find")]
    [failing] = watch(check, runs(8, True, *calls, until=100))
    assert failing.text == "Tool `pay` of `support` is failing: 0 of the last 8 calls succeeded."
    assert (failing.fields["tool"], failing.fields["rate_before"]) == ("pay", None)
    [back] = watch(check, runs(20, True, step("pay"), until=10))
    assert back.status == "resolved"


@pytest.mark.parametrize("rate", [0.5, 0.95])
def test_a_steady_rate_raises_nothing_and_a_real_fall_does(rate):
    chance = random.Random(1)
    steady = [chance.random() < rate for _ in range(3000)]
    assert not any(rates.find_fall(steady[at : at + 2000]) for at in range(0, 1000, 20))
    fall = rates.find_fall([chance.random() < rate - 0.3 for _ in range(150)] + steady[:1850])
    assert rate - fall.rate == pytest.approx(0.3, abs=0.12)


def test_a_new_pattern_is_told_once_and_an_old_or_a_new_agents_is_not(watch, monkeypatch):
    def failing(count, tool, **options):
        return runs(count, False, step(tool, "tool_error"), **options)

    known = runs(25, True, step("find"), until=20 * DAY) + failing(2, "find", until=10 * DAY)
    newcomer = failing(30, "pay", until=5, agent="newcomer")
    few = failing(2, "pay", until=60)
    assert watch(patterns.check, known + newcomer + few + failing(4, "find", until=5)) == []
    [new] = watch(patterns.check, failing(1, "pay", until=30))
    assert new.text == "A new failure pattern of `support`, in 3 runs so far: `An error from pay`."
    assert History().count(Filter(agent="support", pattern=new.fields["pattern"])) == 3
    with monkeypatch.context() as later:
        later.setattr(patterns, "_ACTIVE", patterns._ACTIVE.replace("1 day", "1 minute"))
        [cleared] = watch(patterns.check)
    assert (cleared.status, cleared.key) == ("resolved", new.key)
    assert watch(patterns.check) == []


def test_an_agent_goes_quiet_but_not_at_an_hour_when_it_always_is(watch):
    def days(agent, last_ends, earlier_end):
        ends = [last_ends, earlier_end + DAY, earlier_end + 2 * DAY]
        return [it for end in ends for it in runs(50, True, until=end, every=2, agent=agent)]

    stored = days("office", 60, 60) + days("broken", 60, -10) + days("busy", 1, -10)
    [silent] = watch(quiet.check, stored + runs(50, True, until=16, every=0.1, agent="trial"))
    assert (silent.fields["agent"], silent.fields["runs"]) == ("broken", pytest.approx(30, abs=2))
    [back] = watch(quiet.check, runs(1, True, until=1, agent="broken"))
    assert (back.status, back.text) == ("resolved", "Runs of `broken` are arriving again.")


def test_each_row_of_a_query_is_told_once_and_an_error_clears_none(watch, monkeypatch):
    sql = (
        "select agent, count(*) as runs from runs group by all having bool_and(outcome = 'failed')"
    )
    check = partial(queries.check, queries.Query("hopeless", sql))
    [found] = watch(check, runs(1, False, until=9, agent="<!here>"))
    assert found.text == "Query `hopeless` finds `agent` = `&lt;!here&gt;`, `runs` = `1`."
    assert watch(check, runs(1, False, until=8, agent="<!here>")) == []
    monkeypatch.setattr(queries, "MOST_ROWS", 1)
    [fails] = watch(check, runs(1, False, until=7, agent="other"))
    assert "over the limit" in fails.fields["error"]
    works, gone, new = watch(check, runs(1, True, until=6, agent="<!here>"))
    assert [(it.status, it.key) for it in (works, gone)] == [
        ("resolved", fails.key),
        ("resolved", found.key),
    ]
    assert new.fields["row"] == {"agent": "other", "runs": 1}


@pytest.mark.parametrize("sql", [None, "", "select nothing from runs", "delete from runs"])
def test_a_bad_query_is_refused_at_the_start(connection, tmp_path, sql):
    if sql is not None:
        (tmp_path / "mine.sql").write_text(sql)
    with pytest.raises(BadInput, match=r"mine\.sql"):
        queries.read([tmp_path / "mine.sql"], connection)
