import json
from contextlib import nullcontext

import pytest

import lusser
from lusser.telemetry.spool import Spool
from lusser_cli.main import main
from lusser_collector.client import connect
from lusser_collector.store.maintenance.limits import DAY, Limits
from tests.collector.server.harness import in_thread, wait_until
from tests.collector.store.homes import files_with, run
from tests.collector.store.traces import encode, trace_id
from tests.dashboard.pages import Page


@pytest.fixture
def says(capsys):
    def says(*arguments, status=0):
        assert main([*map(str, arguments)]) == status
        printed = capsys.readouterr()
        if status == 2:
            assert printed.err.count("\n") == 1
        return printed.err if status == 2 else printed.out

    return says


def send(*runs):
    with connect() as connection:
        connection.ingest([encode(*spans) for spans in runs])


@pytest.mark.slow
@pytest.mark.parametrize("is_running", [False, True])
def test_archive_prune_backup_and_restore(says, home, tmp_path, monkeypatch, is_running):
    def report():
        return json.loads(says("report", "--format", "json"))

    with in_thread(home) if is_running else nullcontext():
        send(run(1), run(2, 10, "gone-for-good"), run(3, 11, fails=True), run(4, 40))
        whole = report()
        assert "Would move 3 runs" in says("archive", "--older-than", "7d", "--dry-run")
        assert "Moved 3 runs" in says("archive", "--older-than", "7d")
        assert report() == whole
        assert "boom" in says("show", trace_id(3))
        status = json.loads(says("status", "--format", "json"))
        assert (status["history"]["runs"], status["archive"]["runs"]) == (1, 3)
        assert bool(status["collector"]) == is_running
        assert ("running at http" in says("status")) == is_running

        assert "Removed 1 run." in says("prune", "--user", "gone-for-good")
        assert files_with(home, "gone-for-good") == []
        assert "Removed 1 run." in says("prune", "--older-than", "30d")
        assert "'nobody'" in says("prune", "--user", "nobody", status=2)
        assert "Backed up" in says("backup", tmp_path / "backup")
        assert "exists" in says("backup", tmp_path / "backup", status=2)
        left = report()

    monkeypatch.setenv("LUSSER_HOME", str(tmp_path / "new"))
    assert "Restored" in says("restore", tmp_path / "backup")
    assert report() == left and left["runs"] == 2


@pytest.mark.slow
def test_a_collector_archives_by_itself_and_the_dashboard_still_shows_the_run(says, home):
    send(run(1, days=3, said="from-the-archive"))
    with in_thread(home, limits=Limits(archive_after=DAY)) as collector:
        wait_until(lambda: collector.value("select count(*) from store.spans") == 0)
        assert "archive after 1d" in says("status")
        assert Page("runs").listed == [trace_id(1)]
        assert "from-the-archive" in Page("run", run=trace_id(1), step="1").text


def test_status_tells_of_a_background_job_that_fails(says, home):
    send(run(1, days=3))
    (home / "archive").write_text("in the way")
    with in_thread(home, limits=Limits(archive_after=DAY)) as collector:
        wait_until(lambda: collector.owner().status()["problems"])
        assert "Problem    Archiving failed." in says("status", status=1)
        assert collector.value("select count(*) from runs") == 1


def test_status_shows_what_is_queued_and_dropped_even_if_the_history_is_unreadable(says, home):
    with lusser.run("support"):
        pass
    Spool(home).note_drop("the disk was full", 7, 0)
    (home / "history.duckdb").write_text("torn")

    said = says("status", status=1)

    assert "in the spool" in said and "7 spans (the spool)" in said and "Cannot open" in said


def test_no_command_makes_a_home_by_mistake(says, home, tmp_path):
    assert "not made yet" in says("status")
    for arguments in (
        ("prune", "--older-than", "1d"),
        ("archive", "--older-than", "1d"),
        ("backup", tmp_path / "backup"),
    ):
        assert "There is no home" in says(*arguments, status=2)
    assert "not a whole backup" in says("restore", tmp_path, status=2)
    assert not home.exists()


def test_prune_must_be_told_one_thing_to_remove(says):
    assert "Say what to remove" in says("prune", status=2)
    assert "Say what to remove" in says("prune", "--user", "ann", "--older-than", "1d", status=2)
    assert "not an age" in says("prune", "--older-than", "30", status=2)
    assert "too small" in says("prune", "--max-size", "1kB", status=2)
