"""What differs on macOS and Windows, tested on any system by imitating the difference."""

import ast
import errno
import itertools
import os
import re
import shutil
import statistics
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path
from types import SimpleNamespace

import pytest

from lusser.util import clock
from lusser_cli import main
from lusser_collector.common import durable
from lusser_collector.store.querying import queries

ROOT = Path(__file__).parents[1]
TICK = 15_625_000
_BARE = {"read_text": 0, "write_text": 1}  # how many arguments come before the encoding


def coarse_clock(monkeypatch):
    """Windows' clock before Python 3.13. The test sets the true time, and the system's error."""
    true = SimpleNamespace(ns=10**18 + 4_000_000, error=0)
    fake = SimpleNamespace(
        time_ns=lambda: true.ns // TICK * TICK + true.error,
        perf_counter_ns=lambda: true.ns - 10**18,
        get_clock_info=lambda name: SimpleNamespace(resolution=TICK / 1e9),
    )
    monkeypatch.setattr(clock, "time", fake)
    return true, clock._WallClock()


def test_a_coarse_clock_still_times_quick_steps(monkeypatch):
    true, wall = coarse_clock(monkeypatch)
    readings = []
    for _ in range(1000):
        true.ns += 100_000
        readings.append(wall.now_ns())

    steps = [after - before for before, after in itertools.pairwise(readings)]
    assert min(steps) == statistics.median(steps) == 100_000
    assert abs(readings[-1] - true.ns) < TICK


@pytest.mark.parametrize("hours", [-1, 1])
def test_the_clock_follows_when_the_system_time_is_set(monkeypatch, hours):
    true, wall = coarse_clock(monkeypatch)
    true.error = hours * 3600 * 10**9

    assert abs(wall.now_ns() - true.ns - true.error) <= 2 * TICK


def test_the_real_clock_tells_the_time():
    assert abs(clock.now() - datetime.now(UTC).timestamp()) < 60


@pytest.mark.parametrize(("refusals", "text"), [(2, "new"), (3, "old")])
def test_a_file_is_replaced_once_its_reader_lets_go(tmp_path, monkeypatch, refusals, text):
    def replace(draft, target):
        if next(tries) < refusals:
            raise PermissionError("The file is open in another process.")
        os.replace(draft, target)  # noqa: PTH105

    tries, path = itertools.count(), tmp_path / "tokens.json"
    path.write_text("old")
    monkeypatch.setattr(durable, "_PAUSES", (0, 0))
    monkeypatch.setattr(Path, "replace", replace)

    if text == "old":
        with pytest.raises(PermissionError):
            durable.write_private(path, "new")
    else:
        durable.write_private(path, "new")

    assert [(it, it.read_text()) for it in tmp_path.iterdir()] == [(path, text)]


def test_the_watchdog_sees_this_process_grow():
    before = queries._resident_bytes()
    held = b"x" * 2**27

    assert queries._resident_bytes() - before > len(held) / 4


def test_piped_output_is_utf_8_with_its_own_line_ends():
    program = """
import sys
for stream in (sys.stdout, sys.stderr):
    stream.reconfigure(encoding="cp1252", newline="\\r\\n")
from lusser_cli import output
output.print_rows(["name"], [{"name": "\\u9577"}], "csv")
output.warn("\\u9577")
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, check=True)

    assert (done.stdout.decode(), done.stderr.decode()) == ("name\r\n長\r\n", "lusser: 長\n")


def test_the_dashboard_leaves_libraries_no_pipe_to_block_on():
    program = """
import os
from lusser_dashboard.__main__ import _take_input
pipe = _take_input()
print(os.read(0, 9), os.read(pipe, 9))
"""
    done = subprocess.run([sys.executable, "-c", program], input=b"x", capture_output=True)

    assert done.stdout.split() == [b"b''", b"b'x'"]


def test_an_invalid_argument_means_a_closed_pipe_only_if_writing_fails_again(monkeypatch):
    def write(text):
        raise error

    error = OSError(errno.EINVAL, "Invalid argument")
    assert not main._is_reader_gone(error)
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", SimpleNamespace(write=write))
        assert main._is_reader_gone(error)


def uses_the_default_encoding(call):
    name = getattr(call.func, "attr", None)
    keywords = {keyword.arg for keyword in call.keywords}
    modes = [it.value for it in call.args if isinstance(it, ast.Constant)]
    if "encoding" in keywords:
        return False
    if name in ("open", "fdopen") or getattr(call.func, "id", None) == "open":
        return not call.args or any(mode in ("r", "w", "a", "x", "rt", "wt") for mode in modes)
    return "text" in keywords if name in ("run", "Popen") else len(call.args) == _BARE.get(name)


def test_the_source_names_the_encoding_of_every_text_file():
    """Windows' default is a code page such as 1252."""
    found = [
        f"{path.relative_to(ROOT)}:{node.lineno}"
        for folder in ("tracer", "collector", "dashboard", "cli")
        for path in ROOT.glob(f"{folder}/lusser*/**/*.py")
        if re.search(r"_text\(|open\(|subprocess", source := path.read_text("utf-8"))
        for node in ast.walk(ast.parse(source))
        if isinstance(node, ast.Call) and uses_the_default_encoding(node)
    ]

    assert found == []
    assert uses_the_default_encoding(ast.parse("path.write_text(text)").body[0].value)


def test_actionlint_accepts_the_workflows():
    program = shutil.which("actionlint") or pytest.skip("needs actionlint on PATH")
    workflows = [*ROOT.glob(".github/workflows/*.yml"), *ROOT.glob("examples/**/workflow.yml")]

    assert len(workflows) >= 2
    subprocess.run([program, *workflows], check=True)
