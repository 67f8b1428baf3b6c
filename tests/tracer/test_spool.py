import os
import subprocess
import sys

import pytest
from filelock import FileLock
from hypothesis import given
from hypothesis import strategies as st
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

from lusser.telemetry import disk_queue, records
from lusser.telemetry.spool import Spool


def drained(spool):
    payloads = []
    spool.drain(payloads.extend)
    return payloads


def test_an_empty_spool_creates_nothing(home):
    assert drained(Spool(home)) == []
    assert Spool(home).status().queued_bytes == 0
    assert not home.exists()


def test_payloads_come_once_in_order_and_in_bounded_groups(home):
    spool, groups = Spool(home), []
    payloads = [bytes([number]) * 100_000 for number in range(60)]
    for payload in payloads:
        spool.append(payload)
    assert spool.status().queued_bytes >= 6_000_000

    spool.drain(groups.append)

    assert [payload for group in groups for payload in group] == payloads
    assert max(map(len, groups)) <= 21
    assert drained(spool) == []


def test_nothing_is_removed_until_it_is_consumed(home):
    def refuse(_):
        raise OSError("disk full")

    spool = Spool(home)
    for payload in (b"a", b"b"):
        spool.append(payload)
        with pytest.raises(OSError, match="disk full"):
            spool.drain(refuse)

    assert drained(spool) == [b"a", b"b"]


@pytest.mark.skipif(os.name == "nt", reason="Windows has no permission bits")
def test_everything_is_private(home):
    Spool(home).append(b"a")
    Spool(home).note_drop("a reason", 1, 1)
    assert {path.stat().st_mode & 0o077 for path in [home, *home.rglob("*")]} == {0}


@given(st.binary(min_size=1, max_size=30), st.integers(1, 40))
def test_a_torn_record_costs_only_itself(payload, kept):
    torn = records.frame(payload + b"!")[:-1][:kept]
    data = records.frame(b"before") + torn + records.frame(b"after") + torn
    assert records.unframe(data) == ([b"before", b"after"], 2 * len(torn))


def test_damage_is_reported(home, caplog):
    spool = Spool(home)
    spool.append(b"before")
    with (spool.folder / "open.v1").open("ab") as file:
        file.write(records.frame(b"torn")[:-2])
    spool.append(b"after")

    assert drained(spool) == [b"before", b"after"]
    [dropped] = spool.status().dropped
    assert (dropped.spans, dropped.bytes) == (None, 14)
    assert "torn" in caplog.text


def test_a_full_spool_drops_the_oldest_and_counts_them(home, monkeypatch):
    monkeypatch.setenv("LUSSER_SPOOL_MAX_MIB", "0.1")
    spool = Spool(home)
    for number in range(300):
        request = TracesData()
        request.resource_spans.add().scope_spans.add().spans.add(name=f"{number:1000}")
        spool.append(request.SerializeToString())
        assert spool.status().queued_bytes <= 0.1 * 2**20

    kept = TracesData.FromString(b"".join(drained(spool))).resource_spans
    [dropped] = spool.status().dropped
    assert dropped.spans > 0
    assert [int(each.scope_spans[0].spans[0].name) for each in kept] == [*range(dropped.spans, 300)]
    assert "LUSSER_SPOOL_MAX_MIB" in dropped.reason


def test_a_newer_format_is_left_untouched(home, caplog):
    spool = Spool(home)
    spool.append(b"ours")
    (spool.folder / "open.v2").write_bytes(records.frame(b"theirs"))

    assert drained(spool) == [b"ours"]
    assert (spool.folder / "open.v2").read_bytes() == records.frame(b"theirs")
    assert spool.status().newer_format_bytes == 18
    assert "Upgrade" in caplog.text


def test_a_stuck_writer_does_not_block_another(home, monkeypatch):
    monkeypatch.setattr(disk_queue, "_WRITE_WAIT", 0.01)
    spool = Spool(home)
    spool.create()
    with FileLock(spool.folder / "write.lock"):
        spool.append(b"a")
        assert drained(spool) == [b"a"]


def test_draining_while_other_processes_write_loses_and_repeats_nothing(home):
    code = (
        "import sys; from lusser.util.home import find_home\n"
        "from lusser.telemetry.spool import Spool\n"
        "for n in range(400): Spool(find_home()).append(f'{sys.argv[1]} {n:5000}'.encode())"
    )
    writers = [subprocess.Popen([sys.executable, "-c", code, name]) for name in "abc"]
    spool, seen = Spool(home), []
    while any(writer.poll() is None for writer in writers):
        spool.drain(seen.extend)
    spool.drain(seen.extend)

    assert sorted(seen) == sorted(f"{w} {n:5000}".encode() for w in "abc" for n in range(400))
    assert spool.status().dropped == ()
