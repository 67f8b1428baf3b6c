import gzip
import json
import os
import subprocess
import sys

import pytest

from lusser_cli.main import main
from lusser_collector.client import connect
from tests.collector.importers import samples

COMMAND = [sys.executable, "-m", "lusser_cli", "import"]


@pytest.fixture
def save(tmp_path):
    def save(name, content):
        if not isinstance(content, bytes):
            content = (content if isinstance(content, str) else json.dumps(content)).encode()
        path = tmp_path / "files" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        return str(path)

    return save


def rows(sql):
    with connect() as connection:
        return [tuple(row.values()) for row in connection.query(sql).to_pylist()]


def test_a_transcript_becomes_a_judged_run_with_no_times(save):
    path = save("results", [samples.tau_bench()])
    assert main(["import", path, "--agent", "returns", "--version", "v2"]) == 0
    assert rows(
        "select agent, version, task, outcome, verified, false_success, started_at, duration_ms, "
        "input_tokens, total_steps, failed_steps from runs"
    ) == [("returns", "v2", "3", "failed", True, True, None, None, None, 2, 1)]


def test_importing_again_changes_nothing_even_renamed_and_gzipped(save, capsys):
    text = samples.lines([samples.tau_bench(), samples.otlp(), *samples.step_log()])
    everything = [
        f"select {name}::text from {name} order by 1" for name in ("spans", "runs", "verdicts")
    ]
    assert main(["import", save("a.jsonl", text)]) == 0
    before = list(map(rows, everything))
    assert main(["import", save("b.csv", gzip.compress(text.encode()))]) == 0
    assert list(map(rows, everything)) == before
    assert len(before[1]) == 4
    said = capsys.readouterr().out
    assert "Imported 0 spans" in said and "now has 4 runs" in said


def test_a_step_log_is_flagged_but_its_steps_do_not_judge_the_run(save):
    assert main(["import", save("steps.csv", samples.STEP_TABLE)]) == 0
    assert rows(
        "select run_id, outcome, verified, round(total_latency_ms, 1), low_confidence_steps, "
        "failed_steps from runs order by 1"
    ) == [("r1", "completed", False, 255.7, 1, 1), ("r2", "completed", False, 1038.7, 0, 0)]


def test_a_log_that_grew_adds_to_its_run(save):
    for count in (1, 3):
        assert main(["import", save("steps.json", samples.step_log()[:count])]) == 0
    assert rows("select run_id, total_steps from runs order by 1") == [("r1", 2), ("r2", 1)]


def test_two_versions_that_use_one_run_id_stay_two_runs(save):
    path = save("steps.json", samples.step_log()[:1])
    for version in ("v1", "v2", "v2", "v1"):
        assert main(["import", path, "--version", version]) == 0
    assert rows("select left(run_id, 3), version from runs order by 2") == [
        ("r1", "v1"),
        ("r1-", "v2"),
    ]


def test_a_trace_file_takes_the_agent_and_version(save):
    path = save("trace", samples.protobuf())
    assert main(["import", path, "--agent", "returns", "--version", "v2"]) == 0
    assert rows("select agent, version from runs") == [("returns", "v2")]


def test_secrets_are_redacted(save):
    step = {
        "run_id": "r",
        "tool": "mail",
        "args": {"to": "ann@example.com"},
        "error": "password=hunter2",
    }
    assert main(["import", save("steps.json", step)]) == 0
    stored = str(rows("select spans::text from spans"))
    assert ("mail" in stored, "ann@" in stored, "hunter2" in stored) == (True, False, False)


def test_a_bad_record_is_named_and_the_status_says_so(save, capsys):
    path = save("steps.csv", samples.STEP_TABLE.replace("1038.7", "slow"))
    assert main(["import", path]) == 2
    printed = capsys.readouterr()
    assert printed.err.startswith(f"lusser: {path}, line 3: latency_ms 'slow' is not a number")
    assert "1 bad record left out" in printed.out
    assert rows("select count(*) from steps") == [(2,)]


def test_other_files_in_a_folder_do_not_stop_the_rest(save, tmp_path, capsys):
    save("LICENSE", "MIT")
    save("expected.json", {"runs": 1})
    save("day 1/trace.json", samples.jaeger())
    assert main(["import", str(tmp_path / "files")]) == 0
    assert "Skipped 2 files" in capsys.readouterr().out
    save("broken.json", '{"resourceSpans": [{')
    assert main(["import", str(tmp_path / "files")]) == 2
    assert rows("select count(*) from runs") == [(1,)]


@pytest.mark.parametrize("name", ["missing", "empty", "prose", "gzip", "folder"])
def test_an_unusable_file_gets_one_line(name, save, tmp_path, capsys):
    save("empty", "")
    save("prose", "Dear reader")
    save("gzip", b"\x1f\x8bnot really")
    save("folder/notes.txt", "None yet")
    assert main(["import", str(tmp_path / "files" / name)]) == 2
    printed = capsys.readouterr()
    assert (printed.out, printed.err.count("\n")) == ("", 1)


@pytest.mark.slow
def test_standard_input():
    piped = gzip.compress(samples.STEP_TABLE.encode("utf-16"))
    subprocess.run([*COMMAND, "-"], input=piped, check=True)
    assert rows("select count(*) from steps") == [(3,)]


@pytest.mark.slow
def test_a_terminal_shows_progress(save):
    pty = pytest.importorskip("pty")
    screen, terminal = pty.openpty()
    try:
        command = [*COMMAND, save("trace.json", samples.otlp())]
        subprocess.run(command, stderr=terminal, env=os.environ | {"TERM": "xterm"}, check=True)
        assert b" spans" in os.read(screen, 65536)
    finally:
        os.close(screen)
        os.close(terminal)


def test_columns_that_are_not_read_are_named(save, capsys):
    path = save("log.csv", "Run,Tool name,OK?,Remark\n1,refund,no,\n")
    assert main(["import", path]) == 0
    assert f"{path}: Not read: ok. " in capsys.readouterr().err

    assert main(["import", save("log.csv", "Run,Tool name,Success\n1,refund,no\n")]) == 0
    assert not capsys.readouterr().err
    assert rows("select failed_steps from runs") == [(1,)]
