"""What a release stored opens whole in every later one."""

import json
from importlib import metadata

import pytest

from lusser.trials import load_cases
from lusser_cli.main import main
from lusser_collector import Filter, History
from lusser_collector.analysis.hints import first_flagged_steps
from lusser_collector.export.totals import Totals
from lusser_collector.server.notices.outbox import Outbox
from lusser_collector.store.positions import Positions
from tests.collector.server.harness import in_thread
from tests.release.stored_home import KEPT, RECEIVER, TARGET, rows, shop, unpack


@pytest.fixture(params=KEPT, ids=lambda path: path.name)
def expected(request, tmp_path, home):
    assert unpack(request.param, tmp_path) == home
    return json.loads((tmp_path / "expected.json").read_text())


def assert_holds(found, expected):
    """Later releases may add columns."""
    for table, old in expected.items():
        assert [{name: row[name] for name in old[0]} for row in found[table]] == old, table


def test_this_release_has_left_a_home():
    assert f"{metadata.version('lusser')}.tar.gz" in [path.name for path in KEPT]


def test_the_database_the_archive_and_the_spool_give_every_row(expected, home):
    assert [*home.glob("spool/*.v1")] and [*home.glob("archive/*/runs/*/*.parquet")]

    assert_holds(rows(home), expected["rows"])
    assert main(["rebuild"]) == 0
    assert_holds(rows(home), expected["rows"])
    runs = {run["run_id"] for run in expected["rows"]["runs"]}
    assert runs == {"archived", "stored", "paid", "waiting", "spooled"}
    flagged = first_flagged_steps(History(), [*runs])["run_id"].to_pylist()
    assert flagged == ["archived", "spooled", "stored"]


def test_what_was_done_is_not_done_again_and_what_waits_can_go_on(expected):
    executor = shop(paid := [])

    with executor.run("support", run_id="paid", principal="sam") as run:
        assert run.call("refund", {"order": "A-2", "amount": 20}).value == "Refunded A-2."
    with executor.run("support", principal="sam") as run:
        assert run.call("ship", {"order": "A-1"}).replayed
    [request] = executor.approvals.list()
    executor.approvals.approve(request.id, by="kim")

    assert executor.resume(request.id).ok and paid == ["A-3"]


def test_its_token_and_its_baseline_still_work(expected, home, tmp_path):
    gates = History().check(Filter(version="v2"), baseline=tmp_path / "baseline.json")
    assert {gate["gate"]: gate["passed"] for gate in gates.to_pylist()}["baseline"]

    with in_thread(home, require_token=True) as collector:
        assert b'"kim"' in collector.http("/api/whoami", token=expected["token"])[1]


@pytest.mark.parametrize("kept", KEPT[1:], ids=lambda path: path.name)  # 0.1's home lacks these
def test_its_test_case_and_its_collectors_files_are_read(kept, tmp_path):
    home = unpack(kept, tmp_path)

    assert [case.input for case in load_cases(tmp_path / "case.yaml")] == [
        "Where is my café order?"
    ]
    assert [it["text"] for it in Outbox(home, [RECEIVER], None).waiting(RECEIVER)] == [
        "A call waits."
    ]
    assert Positions(home, [TARGET])[TARGET].sent_spans == 4
    assert Totals(home).series


def test_its_backup_restores(expected, tmp_path, monkeypatch):
    monkeypatch.setenv("LUSSER_HOME", str(tmp_path / "restored"))

    assert main(["restore", str(tmp_path / "backup")]) == 0

    earlier = [run for run in expected["rows"]["runs"] if run["run_id"] != "spooled"]
    assert_holds(rows(tmp_path / "restored"), {"runs": earlier})
