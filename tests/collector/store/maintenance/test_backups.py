import json
import os
import threading

import pytest

import lusser
from lusser.ledger import open_ledger
from lusser_collector.common.records import Verdict
from lusser_collector.errors import BadInput, HomeBusy
from lusser_collector.server.tokens import Tokens
from lusser_collector.store.maintenance.backups import restore
from lusser_collector.store.maintenance.tasks import perform
from lusser_collector.store.store import Store
from tests.collector.store.homes import archive, put, refunder, run, traces
from tests.collector.store.traces import everything, rows, trace_id


def back_up(store, target, **arguments):
    perform(store, "backup", {"target": str(target)} | arguments)
    return target


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.slow
def test_a_restored_home_has_the_history_archive_ledger_and_tokens(
    store, home, tmp_path, monkeypatch
):
    attempt, paid = refunder()
    attempt()
    secret = Tokens(home).add("agents", ["send"])
    put(store, run(1), run(2, days=10, fails=True))
    store.judge([Verdict(trace_id(1), True), Verdict(trace_id(2), False, "person")])
    archive(store, 7)
    backup, expected = back_up(store, tmp_path / "backup"), everything(store)
    if os.name == "posix":
        assert all(path.stat().st_mode & 0o077 == 0 for path in [backup, *contents(backup)])
    store.close()
    open_ledger().close()  # Windows cannot move a folder with an open file.

    home.rename(tmp_path / "lost")
    monkeypatch.setenv("LUSSER_HOME", str(new := tmp_path / "new"))
    restore(backup, new)

    with Store(new, "a test") as restored:
        assert everything(restored) == expected
        assert (put(restored, run(1)).stored, put(restored, run(3)).stored) == (0, 3)
    assert Tokens(new).find(secret)["name"] == "agents"
    assert attempt().replayed and paid == ["A"]
    (tmp_path / "lost").rename(home)


def test_a_backup_during_ingest_is_of_one_moment(store, tmp_path):
    done, sent = threading.Event(), [put(store, run(1))]

    def send():
        while not done.wait(0.005):
            sent.append(put(store, run(len(sent) + 1)))

    def take(name):
        return len(sent), back_up(store, tmp_path / name), len(sent)

    sender = threading.Thread(target=send)
    sender.start()
    try:
        taken = [take("first"), take("second")]
    finally:
        done.set()
        sender.join()

    for before, backup, after in taken:
        restore(backup, backup.with_suffix(".home"))
        with Store(backup.with_suffix(".home"), "a test") as restored:
            count = len(traces(restored))
            assert before <= count <= after + 1
            assert traces(restored, "runs") == traces(restored) == list(range(1, count + 1))
            assert rows(restored, "select count(*) from spans") == [(3 * count,)]
            assert rows(restored, "select count(*) from steps") == [(count,)]


def test_spans_in_the_spool_are_in_the_backup(store, tmp_path, monkeypatch):
    monkeypatch.setattr(store, "drain_spool", lambda: None)  # as if they came just after it
    with lusser.run("support", run_id="spooled"):
        pass
    restore(back_up(store, tmp_path / "backup"), tmp_path / "new")
    with Store(tmp_path / "new", "a test") as restored:
        restored.drain_spool()
        assert rows(restored, "select run_id from runs") == [("spooled",)]


@pytest.mark.slow
@pytest.mark.parametrize("with_archive", [True, False])
def test_a_shared_archive_is_copied_or_pointed_to(home, tmp_path, with_archive):
    with Store(home, "a test", tmp_path / "share") as store:
        put(store, run(1), run(2, days=10))
        archive(store, 7)
        restore(back_up(store, tmp_path / "backup", with_archive=with_archive), tmp_path / "new")
    with Store(tmp_path / "new", "a test") as restored:
        assert traces(restored) == [1, 2]
        assert restored.archive.is_in_home == with_archive


def test_an_empty_folder_is_filled_in_place_and_no_other_is_touched(store, home, tmp_path):
    (mount := tmp_path / "disks/mount").mkdir(parents=True)
    before = mount.stat().st_ino, mount.parent.stat().st_mtime_ns
    kept = contents(back_up(store, mount))
    assert (mount.stat().st_ino, mount.parent.stat().st_mtime_ns) == before

    for target, said in ((mount, "exists"), (home / "backup", "inside")):
        with pytest.raises(BadInput, match=said):
            back_up(store, target)
    assert contents(mount) == kept


def test_a_restore_that_cannot_be_whole_changes_nothing(store, home, tmp_path):
    put(store, run(1), run(2, days=10))
    archive(store, 7)
    backup, new = back_up(store, tmp_path / "backup"), tmp_path / "new"
    manifest, [part] = backup / "backup.json", backup.glob("archive/v2/spans/*/*")
    about = json.loads(manifest.read_bytes())
    faults = [
        (manifest, json.dumps(about | {"format": 2}).encode(), "newer Lusser"),
        (manifest, manifest.read_bytes()[:50], "not a whole backup"),
        (part, part.read_bytes()[:-1], "damaged"),
    ]
    for path, content, said in faults:
        sound = path.read_bytes()
        path.write_bytes(content)
        before = contents(backup)
        with pytest.raises(BadInput, match=said):
            restore(backup, new)
        assert contents(backup) == before
        assert {path.name for path in new.glob("*")} <= {"history.lock", "history.holder"}
        path.write_bytes(sound)

    with pytest.raises(HomeBusy):
        restore(backup, home)
    restore(backup, new)
    with pytest.raises(BadInput, match="already has"):
        restore(backup, new)
