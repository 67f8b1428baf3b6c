import signal
import subprocess
import sys

import pytest

from lusser_collector.store.archive.parts import TABLES
from lusser_collector.store.store import Store
from tests.collector.store.homes import archive, files_with, prune, put, run, traces
from tests.collector.store.traces import everything, trace_id

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform == "win32", reason="no SIGKILL")]

# Runs a command, and dies just before it would put a file with this in its path in place.
KILLED = """
import os, signal, sys
from pathlib import Path
from lusser_cli.main import main
replace = Path.replace
def fatal(draft, path):
    if sys.argv[1] in str(path):
        os.kill(os.getpid(), signal.SIGKILL)
    return replace(draft, path)
Path.replace = fatal
main(sys.argv[2:])
"""


def kill(at, *command):
    ended = subprocess.run([sys.executable, "-c", KILLED, at, *command])
    assert ended.returncode == -signal.SIGKILL


@pytest.mark.parametrize("at", ["v2/runs/", "history.duckdb"])
def test_a_kill_while_archiving_loses_doubles_and_leaves_nothing(home, at):
    with Store(home, "a test") as store:
        put(store, run(1), run(2, days=10), run(3, days=20))
        expected = everything(store)

    kill(at, "archive", "--older-than", "7d")

    with Store(home, "a test") as store:
        assert everything(store) == expected
        archive(store, 7)
        assert everything(store) == expected and traces(store, "store.spans") == [1]
    assert len([*home.glob("archive/v2/*/*/*")]) == 2 * len(TABLES)


@pytest.mark.parametrize(
    ("at", "what"), [("v2/traces/", ("--older-than", "30d")), ("v2/runs/", ("--user", "leaver"))]
)
def test_a_killed_pruning_spares_the_others_and_a_second_one_finishes_it(home, at, what):
    with Store(home, "a test") as store:
        put(store, run(1), run(2, days=10))
        others = everything(store)
        put(store, run(3, days=40, user="leaver"))
        archive(store, 7)

    kill(at, "prune", *what)

    with Store(home, "a test") as store:
        assert traces(store) == [1, 2]
        prune(store, 30) if what[1] == "30d" else prune(store, users=["leaver"])
        assert everything(store) == others
        assert len(store.archive.parts("spans")) == 1
    assert files_with(home, "leaver") == files_with(home, trace_id(3)) == []
