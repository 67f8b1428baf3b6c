import json
import os
import re
import socket
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from uuid import uuid4

import pytest

import lusser
from lusser import Approvals, Executor, LedgerError, RunStopped
from lusser.ledger import claims, open_ledger
from lusser.ledger import maintenance as upkeep
from lusser.testing import inject
from lusser_cli.main import main
from tests.tracer.executor.helpers import until

ROOT = Path(__file__).parents[3]
A = {"order": "A"}

AGENT = '''
import os, sys, lusser

@lusser.tool(irreversible=True)
def refund(order: str, reason: str = "") -> str:
    """Give the money for one order back."""
    with open(os.environ["BANK"], "a") as bank:
        bank.write(order)
    if sys.argv[1] == "crash":
        os._exit(9)
    return "refunded"

executor = lusser.Executor([refund], approver=lambda request: sys.argv[1] == "crash" or None)
if sys.argv[1] == "resume":
    print("ready", flush=True)
    print(executor.resume(input()).value)
else:
    lusser.ledger.claims.LEASE_SECONDS = 1
    with executor.run("agent", run_id="r", principal="sam") as run:
        print(run.call("refund", {"order": "A"}).approval_id)
'''


def start_agent(mode, tmp_path, home="home"):
    settings = {"LUSSER_HOME": str(tmp_path / home), "BANK": str(tmp_path / "bank")}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, "-c", AGENT, mode], env=os.environ | settings, **pipes)


def test_four_homes_and_one_postgresql_pay_once(postgres, tmp_path, monkeypatch):
    monkeypatch.setenv("LUSSER_LEDGER", postgres)
    id = start_agent("ask", tmp_path, "first").communicate()[0].strip()
    assert main(["approve", id, "--by", "maria"]) == 0

    resumers = [start_agent("resume", tmp_path, home) for home in ("third", "fourth")]
    assert [resumer.stdout.readline() for resumer in resumers] == ["ready\n"] * 2
    for resumer in resumers:
        print(id, file=resumer.stdin, flush=True)

    assert [resumer.communicate()[0] for resumer in resumers] == ["refunded\n"] * 2
    assert (tmp_path / "bank").read_text() == "A"


@pytest.mark.slow
def test_a_crash_during_the_effect_is_an_unknown_outcome(ledger, tmp_path):
    @lusser.tool(irreversible=True, needs_approval=False)
    def refund(order: str, reason: str = ""):
        """Give the money for one order back."""
        raise AssertionError("paid twice")

    start_agent("crash", tmp_path).communicate()
    with Executor([refund]).run("agent", run_id="r", principal="sam") as run:
        reworded, same = run.call("refund", A | {"reason": "again"}), run.call("refund", A)

    assert (reworded.status, reworded.attempts) == ("waiting", 0)
    assert (same.step, same.failure, same.attempts) == (1, "outcome_unknown", 0)


def test_a_slow_tool_keeps_its_lease(ledger, monkeypatch):
    monkeypatch.setattr(claims, "LEASE_SECONDS", 0.1)

    def lease():
        with (database := open_ledger()).transaction():
            return database.rows("select alive_until from lusser_entries")[0]["alive_until"]

    @lusser.tool(irreversible=True, needs_approval=False)
    def refund():
        """Give the money for one order back."""
        first = lease()
        until(lambda: lease() > first + 0.2)

    with Executor([refund]).run("agent") as run:
        assert run.call("refund").ok


@pytest.mark.slow
def test_kills_and_races_never_refund_twice(ledger):
    script = [sys.executable, ROOT / "scripts" / "kill_agent.py", "--kills", "25", "--races", "3"]
    ran = subprocess.run([*script, "--ledger", ledger], capture_output=True, text=True)

    assert ran.returncode == 0, ran.stdout + ran.stderr
    assert "paid twice: 0; never paid: 0" in ran.stdout


def test_plain_runs_and_listings_create_no_ledger(style, refund, home):
    executor = Executor([refund(irreversible=False, needs_approval=lambda a: a["amount"] > 50)])
    with executor.run("agent") as run:
        assert style.call(run, "refund", A).ok
        run.finish(success=True)

    assert Approvals().list(all=True) == Approvals().poll() == []
    assert not (home / "ledger.sqlite").exists()


def test_listing_creates_no_tables_in_postgresql(postgres):
    assert Approvals(postgres).list() == []
    assert not open_ledger(postgres).exists()


@pytest.mark.parametrize("place", ["a folder", "not a database", "a closed port"])
def test_without_a_ledger_only_the_calls_that_need_it_are_refused(
    style, refund, paid, tmp_path, caplog, place
):
    def look(): ...

    (tmp_path / "notes").write_text("These are not tables. " * 50)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        ledger = {
            "a folder": tmp_path,
            "not a database": tmp_path / "notes",
            "a closed port": f"postgresql://me:hunter2@127.0.0.1:{closed.getsockname()[1]}/db",
        }[place]
        executor = Executor([refund(needs_approval=False), style.tool(look)], ledger=ledger)
        with executor.run("agent", run_id="r") as run:
            assert style.call(run, "refund", A).failure == "internal_error"
            assert style.call(run, "look").ok
        with pytest.raises(LedgerError) as raised:
            executor.approvals.list()

    assert paid == []
    assert "hunter2" not in f"{raised.value} {caplog.text}"


def test_a_dropped_connection_is_made_again(postgres, postgres_server):
    import psycopg

    @lusser.tool(irreversible=True, needs_approval=False)
    def refund():
        """Give the money for one order back."""
        with psycopg.connect(postgres_server) as connection:
            connection.execute(
                "select pg_terminate_backend(pid, 5000) from pg_stat_activity "
                "where application_name = %s",
                [postgres.rpartition("=")[2]],
            )

    with Executor([refund], ledger=postgres).run("agent") as run:
        assert [run.call("refund").replayed for _ in range(2)] == [False, True]


def test_a_newer_format_is_refused(ledger):
    with (database := open_ledger()).transaction("test"):
        database.rows("update lusser_format set version = 2")
    database.close()

    with pytest.raises(LedgerError, match=r"format 2.*Upgrade"):
        Approvals().list()


def test_odd_text_is_kept(ledger, style, refund, paid):
    executor = Executor([refund()])
    with executor.run("a\0", run_id="r'\0%s?\ud800", principal="é") as run:
        id = style.call(run, "refund", {"order": "\0 %s ?"}).approval_id
    executor.approvals.approve(id, by="\0", reason="\udfff")

    assert style.resume(executor, id).ok
    assert paid == [("\0 %s ?", 10)]


def test_a_sql_ascii_database_works(postgres_server, captured, style, refund, paid):
    import psycopg

    name = f"test_{uuid4().hex}"
    with psycopg.connect(postgres_server, autocommit=True) as connection:
        connection.execute(
            f"create database {name} encoding 'SQL_ASCII' locale 'C' template template0"
        )
    url = f"{postgres_server.rpartition('/')[0]}/{name}"
    executor = Executor([refund()], ledger=url)
    with executor.run("agent", principal="Zoë") as run:
        id = style.call(run, "refund", {"order": "注文"}).approval_id

    assert executor.approvals.approve(id, by="María").decided_by == "María"
    assert (style.resume(executor, id).value, paid) == ("refunded 注文", [("注文", 10)])
    open_ledger(url).close()


def test_no_sql_needs_sqlite_3_35():
    uses = [
        path
        for path in Path(lusser.__file__).parent.rglob("*.*")
        if path.suffix in (".py", ".sql")
        and re.search(r"(?i)[\"' ]returning (\*|\{|\w+[,\"])|drop column", path.read_text())
    ]

    assert uses == []


def test_a_sqlite_that_is_too_old_is_named(monkeypatch, tmp_path):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 7, 17))
    monkeypatch.setattr(sqlite3, "sqlite_version", "3.7.17")
    (tmp_path / "ledger.sqlite").touch()

    with pytest.raises(LedgerError, match=r"SQLite 3\.7\.17.*needs 3\.24"):
        Approvals(tmp_path / "ledger.sqlite").list()


def test_a_durable_commit_is_synced_to_the_disk_itself():
    database = open_ledger()
    for durable, level in ((True, 2), (False, 1), (True, 2)):
        with database.transaction("test", durable=durable):
            assert database.rows("pragma fullfsync") == [{"fullfsync": 1}]
            assert database.rows("pragma synchronous") == [{"synchronous": level}]


@pytest.mark.slow
def test_a_large_result_is_kept(ledger, style):
    def export():
        return "é" * 3_000_000

    tool = style.tool(export, irreversible=True, needs_approval=False)
    with Executor([tool]).run("agent") as run:
        first, again = style.call(run, "export"), style.call(run, "export")

    assert (again.replayed, again.value == first.value) == (True, True)


def test_two_holders_of_one_run_give_each_step_its_own_number(ledger):
    def record(run):
        return [run.record("search", {"page": page}).step for page in range(20)]

    with (
        lusser.run("agent", run_id="r") as one,
        lusser.run("agent", run_id="r") as other,
        ThreadPoolExecutor(4) as threads,
    ):
        numbers = [n for steps in threads.map(record, [one, other] * 2) for n in steps]

    assert sorted(numbers) == list(range(1, 81))


def test_forgetting_makes_no_effect_repeatable(ledger, style, refund, paid):
    plain = Executor([refund(needs_approval=False)])
    keyed = Executor([refund(needs_approval=False, idempotency_key=lambda a: a["order"])])
    lost = Executor([inject(refund(needs_approval=False), "lost_response")])
    runs = {"finished": plain, "open": plain, "keyed": keyed, "unknown": lost}
    for run_id, executor in runs.items():
        with executor.run("agent", run_id=run_id) as run:
            style.call(run, "refund", A)
            if run_id != "open":
                run.finish()

    assert upkeep.forget(open_ledger(), before=0) == 0
    assert upkeep.forget(open_ledger(), matching=lambda run_id, _: run_id == "keyed") == 1
    assert upkeep.forget(open_ledger()) == 1
    kept = {entry.run_id: bool(entry.arguments) for entry in Approvals().list(all=True)}
    assert kept == {"open": True, "keyed": False, "unknown": True}
    with plain.run("agent", run_id="finished") as run, pytest.raises(RunStopped):
        style.call(run, "refund", A)
    with keyed.run("agent") as run:
        assert style.call(run, "refund", A).replayed
    assert len(paid) == 4


def test_a_backup_is_private_and_restores(style, refund, paid, tmp_path, home):
    copy = tmp_path / "copy.sqlite"
    assert not upkeep.back_up(open_ledger(), copy)
    with Executor([refund(needs_approval=False)]).run("agent", run_id="r") as run:
        style.call(run, "refund", A)
        assert upkeep.back_up(open_ledger(), copy)

    with Executor([refund(needs_approval=False)], ledger=copy).run("agent", run_id="r") as run:
        assert style.call(run, "refund", A).replayed
    if os.name == "posix":
        assert {path.stat().st_mode & 0o777 for path in (copy, home / "ledger.sqlite")} == {0o600}
    with closing(sqlite3.connect(copy)) as connection:
        assert connection.execute("pragma integrity_check").fetchall() == [("ok",)]


def test_the_commands(style, refund, paid, capsys):
    def lusser_says(*arguments, status=0):
        assert main(arguments) == status
        printed = capsys.readouterr()
        return printed.err if status else printed.out

    assert "Nothing waits" in lusser_says("approvals")
    assert "no request 'x'" in lusser_says("approve", "x", status=2)
    executor = Executor([inject(refund(approver_role="manager"), "lost_response")])
    with executor.run("agent", principal="sam") as run:
        a = style.call(run, "refund", {"order": "\x1b[2JA"}, confidence=0.5).approval_id
        b = style.call(run, "refund", {"order": "B"}).approval_id

    listing = lusser_says("approvals")
    assert all(text in listing for text in (a, b, "step 1: low_confidence"))
    assert "\x1b" not in listing
    assert "role 'manager'" in lusser_says("approve", a, status=2)
    lusser_says("approve", a, "--by", "maria", "--role", "manager", "--reason", "fair")
    lusser_says("reject", b, "--by", "maria")
    assert style.resume(executor, a).failure == "outcome_unknown"
    assert "--did-not-happen" in lusser_says("settle", a, status=2)
    lusser_says("settle", a, "--happened", "--result", '{"id": 7}', "--role", "manager")

    assert style.resume(executor, a).value == {"id": 7}
    log = json.loads(lusser_says("approvals", "--all", "--format", "json"))
    audit = [(row["principal"], row["decided_by"], row["reason"], row["state"]) for row in log]
    assert audit == [("sam", "maria", "fair", "done"), ("sam", "maria", None, "rejected")]
    assert "fair" in lusser_says("approvals", "--all")


def test_compacting_rewrites_the_file_only_when_much_of_it_is_free(tmp_path):
    database = open_ledger(tmp_path / "ledger.sqlite")
    with database.transaction("test"):
        for n in range(100):
            database.insert(
                "lusser_conversations", {"run_id": str(n), "revision": n, "state": "x" * 20_000}
            )

    def size_after_deleting(count):
        with database.transaction("test"):
            database.rows("delete from lusser_conversations where revision < ?", count)
        database.compact()
        return database.path.stat().st_size

    whole = size_after_deleting(0)
    assert size_after_deleting(10) == whole
    assert size_after_deleting(60) < whole / 2
