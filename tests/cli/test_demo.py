import os
import subprocess
import sys
import threading
from pathlib import Path

import lusser
from lusser_cli.demo.day import Day
from lusser_collector import History


def test_the_demo_keeps_to_its_own_home_and_shows_each_guard(tmp_path):
    mine = {"HOME": str(tmp_path), "TMPDIR": str(tmp_path), "LUSSER_LEDGER": str(tmp_path / "mine")}
    env = {name: value for name, value in os.environ.items() if name != "LUSSER_HOME"} | mine
    command = [sys.executable, "-m", "lusser_cli", "demo", "--no-serve"]
    said = subprocess.run(command, env=env, capture_output=True, text=True, check=True).stdout

    assert "simulated" in said
    [home] = tmp_path.iterdir()
    assert Path(said.split("LUSSER_HOME=")[1].split()[0]) == home
    history = History(home)
    [seen] = history.sql(
        """select list(distinct failure) as failures, list(distinct status) as statuses,
            bool_or(attempts > 1 and status = 'ok') as retried, list(distinct reason) as reasons,
            list(distinct version) as versions, bool_or(false_success) as falsely_done
        from steps join runs using (run_id)"""
    ).to_pylist()
    assert {"permission_denied", "loop", "invalid_arguments", "unknown_tool"} <= {*seen["failures"]}
    assert "waiting" in seen["statuses"] and "timeout" in seen["reasons"]
    assert seen["retried"] and seen["falsely_done"] and sorted(seen["versions"]) == ["v1", "v2"]
    [plain], [estimate] = history.completion().to_pylist(), history.estimate().to_pylist()
    assert estimate["high"] < plain["completion_rate"] and estimate["reading"] in said
    assert "has no error, flag or verdict, but a risk of" in said


def test_the_waiting_runs_carry_on_once_a_person_decides(monkeypatch):
    monkeypatch.setattr("lusser_cli.demo.day.TRIALS", 0)
    day = Day()
    day.play()
    approvals = lusser.Approvals()
    first, second = approvals.list()
    approvals.approve(first.id, by="ana")
    approvals.reject(second.id, by="ana")
    day.finish_decided_runs(threading.Event())

    outcomes = History().sql("select run_id, outcome from runs").to_pylist()
    assert {row["run_id"]: row["outcome"] for row in outcomes} == {
        first.run_id: "completed",
        second.run_id: "failed",
    }
