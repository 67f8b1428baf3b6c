import os
import threading
from concurrent.futures import ThreadPoolExecutor

from lusser.util import fingerprints
from lusser.util.fingerprints import fingerprint


def test_a_fingerprint_depends_on_the_text_and_the_home(home, tmp_path):
    first = fingerprint("1234")
    fingerprints._key.cache_clear()

    assert fingerprint("1234") == fingerprint("1234", home) == first
    assert first not in (fingerprint("1235"), fingerprint("1234", tmp_path / "other"))
    assert fingerprint("\ud800") != fingerprint("\ud801")
    assert os.name == "nt" or (home / "fingerprint.key").stat().st_mode & 0o777 == 0o600


def test_racers_end_with_one_key(home):
    barrier = threading.Barrier(8)

    def read_key(_):
        barrier.wait()
        return fingerprints._key.__wrapped__(None, home)

    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(read_key, range(8))) == {(home / "fingerprint.key").read_bytes()}
    assert [path.name for path in home.iterdir()] == ["fingerprint.key"]


def test_machines_can_share_a_key(tmp_path, monkeypatch):
    monkeypatch.setenv("LUSSER_FINGERPRINT_KEY", "a long shared secret")
    assert fingerprint("x", tmp_path / "a") == fingerprint("x", tmp_path / "b")


def test_a_home_that_cannot_be_written_still_gives_fingerprints(home):
    home.write_text("a file, not a folder")
    assert fingerprint("a") == fingerprint("a") != fingerprint("b")
