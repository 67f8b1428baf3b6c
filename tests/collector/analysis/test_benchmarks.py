"""Figures on real runs, against those published with them or computed apart from Lusser."""

import json

import pytest

from lusser_cli.main import main


@pytest.fixture
def lusser(capsys, shared_data, monkeypatch):
    monkeypatch.chdir(shared_data / "runs")

    def command(*arguments):
        capsys.readouterr()
        is_import = arguments[0] == "import"
        assert main([*arguments] if is_import else [*arguments, "--format", "json"]) == 0
        return None if is_import else json.loads(capsys.readouterr().out)

    return command


def test_gpt_4o_on_the_airline_tasks(lusser):
    lusser("import", "tau-bench/gpt-4o-airline.json.gz")

    report = lusser("report")
    assert (report["runs"], report["completion_rate"]) == (200, 0.42)
    published = {"1": 0.420, "2": 0.273, "3": 0.220, "4": 0.200}
    assert report["pass_hat_k"] == pytest.approx(published, abs=0.0005)
    assert report["completion_interval"] == pytest.approx([0.32, 0.52], abs=0.015)
    assert report["compounding"]["step_success"] == pytest.approx(0.937, abs=0.0005)
    assert report["compounding"]["predicted"] == pytest.approx(0.72, abs=0.005)
    [flag] = [row for row in report["flags"] if row["flag"] == "failed_step"]
    assert (flag["runs"], flag["failed"]) == (36, 27)
    for limit, expected in (("15", [7, 0, 42]), ("10", [34, 6, 138])):
        found = lusser("backtest", "--max-calls", limit)
        assert [found["runs_stopped"], found["good_runs_lost"], found["calls_saved"]] == expected


@pytest.mark.slow
def test_other_models_against_claude_on_the_airline_tasks(lusser):
    for name in ("claude-sonnet-4-5", "qwen2.5-7b", "toolorchestra"):
        lusser("import", f"tau2-bench/{name}_airline.json.gz", "--version", name)

    for name, expected in (
        ("qwen2.5-7b", ["worse", 27, 0]),
        ("toolorchestra", ["cannot tell", 14, 6]),
    ):
        found = lusser("compare", "claude-sonnet-4-5", name)
        assert [found["result"], found["tasks_lost"], found["tasks_won"]] == expected
    assert len(lusser("runs", "--version", "qwen2.5-7b", "--flag", "loop")) == 7
