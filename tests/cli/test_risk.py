"""learn, runs --risky and show, on simulated runs."""

from lusser_collector.client import connect
from tests.cli.test_reading import lusser  # noqa: F401
from tests.collector.risk.shop import history, refund, run
from tests.collector.store.traces import encode, trace_id


def fill(connection):
    spans, verdicts = history()
    connection.ingest([encode(*spans)])
    connection.judge(verdicts)
    amounts = {101: 30, 102: 3, 103: 30}
    connection.ingest([encode(*run(n, "A102", [refund("A102", it)])) for n, it in amounts.items()])


def test_the_riskiest_unjudged_run_comes_first_with_its_reasons(lusser):  # noqa: F811
    assert "no runs to score" in lusser("learn")
    with connect() as connection:
        fill(connection)
    assert "Scored 63 runs, learning from 60 verdicts." in lusser("learn")
    listed = lusser("runs", "--risky", "--format", "json")
    assert [row["run_id"] for row in listed] == [trace_id(n) for n in (102, 101, 103)]
    table = lusser("runs", "--risky", "--limit", 1)
    assert "Step 2 called `refund`" in table and "1 of 3 runs" in table
    shown = " ".join(lusser("show", trace_id(102)).split())
    assert "with a different `amount` than a good run" in shown
    assert "Look at step 2 first." in shown
    assert "What is suspect" not in lusser("show", trace_id(101))
    assert "Choose one" in lusser("runs", "--risky", "--audit", status=2)
