"""Older databases open whole, whenever their migration is killed or runs out of space."""

import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import duckdb
import pytest

from lusser_collector import History
from lusser_collector.errors import Unavailable
from lusser_collector.store import database
from lusser_collector.store.schema import files
from lusser_collector.store.store import Store
from tests.collector.store.homes import archive, files_with, prune, put
from tests.collector.store.test_contents import POLICY, conversation, sent
from tests.collector.store.traces import START, everything, rows
from tests.release.stored_home import FOLDER, unpack
from tests.release.stored_home import rows as all_rows
from tests.release.test_stored_home import assert_holds

SPANS = conversation(7, turns=5, result_words=6000)
# Opens the home, and dies at the nth call of a function that migrating passes through.
KILLED = """
import os, signal, sys
from pathlib import Path
from lusser_collector import History
from lusser_collector.store.archive import parts as archive
from lusser_collector.store.deriving import deriver as deriving
from lusser_collector.store.schema import files, migrating
left = int(sys.argv[1])
def fatal(function):
    def counted(*arguments, **named):
        global left
        for moment in ("before", "after"):
            if not (left := left - 1):
                os.kill(os.getpid(), signal.SIGKILL)
            if moment == "before":
                result = function(*arguments, **named)
        return result
    return counted
for owner, name in [(files, "create"), (migrating, "_copy_spans"), (Path, "replace"),
                    (deriving, "_write"), (archive.Archive, "drop")]:
    setattr(owner, name, fatal(getattr(owner, name)))
History().count()
"""


@pytest.fixture
def old(tmp_path, home):
    """The rows that release 0.1 read in its home, which gets long spans that await deriving."""
    unpack(FOLDER / "0.1.0.tar.gz", tmp_path)
    with duckdb.connect(home / "history.duckdb") as raw:
        raw.executemany(
            """insert into store.spans (batch, trace_id, span_id, parent_span_id, name, kind,
                start_ns, end_ns, status_code, attributes, resource, scope,
                start_known, duration_known)
            values (1000, ?, ?, ?, 'span', 1, ?, ?, 0, ?, '{}', '{}', true, true)""",
            [
                [
                    *(f"{7:032x}", f"{made.id:016x}", made.parent and f"{made.parent:016x}"),
                    *(START + made.at * 10**6, START + (made.at + made.lasts) * 10**6),
                    json.dumps(given),
                ]
                for made, given in zip(SPANS, sent(SPANS), strict=True)
            ],
        )
    return json.loads((tmp_path / "expected.json").read_text())["rows"]


def assert_is_whole(home, expected):
    found = all_rows(home)
    added = [json.loads(it["attributes"]) for it in found["spans"] if it["trace_id"] == f"{7:032x}"]
    assert added == sent(SPANS)
    for table in found.values():
        table[:] = [row for row in table if row.get("trace_id") != f"{7:032x}"]
    assert_holds(found, expected)
    first = "select run_id, content from messages where position = 1"
    opening = {row["run_id"]: row["content"] for row in History(home).sql(first).to_pylist()}
    assert opening[f"{7:032x}"] == POLICY
    assert opening["archived"] == opening["stored"] == "Where is my café order?"


@pytest.mark.slow
def test_format_1_is_packed_and_its_runs_get_messages_in_the_archive_too(old, home, caplog):
    assert_is_whole(home, old)

    assert "Upgrading the history" in caplog.text
    assert not [*home.glob("archive/v1/*/*/*")] and not (home / "scratch").exists()
    assert History().sql("select max(len(attributes)) from store.spans")[0][0].as_py() < 2000


@pytest.mark.slow
def test_an_archive_of_both_formats_is_read_and_erased_as_one(old, home):
    with Store(home, "a test") as store:
        store.drain_spool()
        expected = everything(store)
        archive(store, 0)
        assert {part[:2] for part in store.archive.parts()} == {"v1", "v2"}
        assert everything(store) == expected
        assert len(store.maintenance.archived.outdated) == len(store.archive.parts()) - 1

        assert prune(store, runs=["archived", f"{7:032x}"])["removed_runs"] == 2
    assert files_with(home, "It was lost.") == files_with(home, POLICY) == []


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="no SIGKILL")
@pytest.mark.timeout(900)
def test_a_kill_at_any_point_loses_nothing(old, home, tmp_path):
    untouched = shutil.copytree(home, tmp_path / "untouched")
    for moment in range(1, 100, 3):
        ended = subprocess.run([sys.executable, "-c", KILLED, str(moment)])
        assert_is_whole(home, old)
        if ended.returncode != -signal.SIGKILL:
            break
        shutil.rmtree(home)
        shutil.copytree(untouched, home)
    assert moment > 20 and ended.returncode == 0


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="no limit on a file's size")
def test_a_full_disk_leaves_the_old_file_and_says_what_to_do(old, home):
    script = (
        "import resource, sys; resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, 300_000));"
        "from lusser_cli.main import main; sys.exit(main(['runs']))"
    )
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)

    assert ended.returncode == 2 and "Nothing is lost. Make as much space free" in ended.stderr
    assert_is_whole(home, old)


def test_a_later_script_is_applied_whole_or_not_at_all(home, monkeypatch):
    def release(script):
        scripts = {2: Path(files.__file__).with_name("migrations").joinpath("002.sql").read_text()}
        monkeypatch.setattr(files, "migrations", lambda: scripts | {3: script})
        monkeypatch.setattr(database, "FORMAT_VERSION", 3)

    with Store(home, "a test") as store:
        put(store, SPANS)
        expected = everything(store)
    # A new column comes after those that the writer fills, and must still get its values.
    add = """alter table store.runs drop column total_steps;
        alter table store.runs add column total_steps integer;"""

    release(add + "select error('the disk is full');")
    with pytest.raises(Unavailable, match=r"from format 2.*Nothing is lost"):
        Store(home, "a test")
    release(add)
    with Store(home, "a test") as store:
        store.deriver.rebuild()
        assert everything(store) == expected
        assert rows(store, "select version from store.format") == [(3,)]
