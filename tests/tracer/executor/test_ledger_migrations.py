import os
import shutil
import subprocess
import sys
from contextlib import suppress

import pytest

from lusser import Approvals, LedgerError
from lusser.ledger import deadlines, migrations, open_ledger
from tests.release.release_0_1 import unpack
from tests.tracer.executor.helpers import until

# It adds one of each thing that a migration may add, and fails if it is applied twice.
SECOND = """
create table lusser_notes (text text not null);
insert into lusser_notes select id from lusser_entries;
alter table lusser_runs add column team text not null default 'support';
create index lusser_by_agent on lusser_entries (agent);
"""

AGENT = '''
import os, pathlib, sys, lusser

if folder := os.environ.get("MIGRATIONS"):
    from lusser.ledger import migrations
    migrations.FOLDER = pathlib.Path(folder)

@lusser.tool(irreversible=True)
def refund(order: str) -> str:
    """Give the money for one order back."""
    with open(os.environ["BANK"], "a") as bank:
        bank.write(order)
    return "refunded"

executor = lusser.Executor([refund])

def ask(order):
    with executor.run("agent", run_id=order) as run:
        step = run.call("refund", {"order": order})
    return step.approval_id if step.status == "waiting" else step.failure or step.replayed

def approve(id):
    return executor.approvals.approve(id, by="maria").state

def resume(id):
    return executor.resume(id).replayed

for line in sys.stdin:
    try:
        print(eval(line), flush=True)
    except lusser.LedgerError as error:
        print(error, flush=True)
'''


class Agent:
    """An agent in a process of its own, which evaluates what it is sent."""

    def __init__(self, **settings):
        self.process = subprocess.Popen(
            [sys.executable, "-c", AGENT],
            env=os.environ | {name: str(value) for name, value in settings.items()},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def send(self, expression):
        print(expression, file=self.process.stdin, flush=True)

    def answer(self):
        return self.process.stdout.readline().strip()

    def __call__(self, expression):
        self.send(expression)
        return self.answer()


@pytest.fixture
def start(ledger, tmp_path):
    started = []

    def start(**settings):
        started.append(Agent(BANK=tmp_path / "bank", **settings))
        return started[-1]

    yield start
    for agent in started:
        agent.process.kill()
        agent.process.communicate()


@pytest.fixture
def newer(tmp_path):
    """The migrations of a release that has one more."""
    folder = shutil.copytree(migrations.FOLDER, tmp_path / "migrations")
    (folder / "999_for_tests.sql").write_text(SECOND)
    return folder


@pytest.fixture(scope="module")
def release_0_1(tmp_path_factory):
    return unpack(tmp_path_factory.mktemp("release"), "tracer")[0]


def rows(sql):
    with (database := open_ledger()).transaction():
        return database.rows(sql)


def assert_not_migrated(id):
    assert "team" not in rows("select * from lusser_runs")[0]
    with pytest.raises(LedgerError, match="lusser_notes"):
        rows("select * from lusser_notes")
    assert Approvals().get(id).state == "pending"


def test_the_files_are_numbered_without_a_gap():
    numbers = [file.name[:4] for file in sorted(migrations.FOLDER.glob("*.sql"))]

    assert numbers == [f"{number:03}_" for number in range(1, max(len(numbers), 1) + 1)]


@pytest.mark.parametrize("first", ["0.1", pytest.param("newer", marks=pytest.mark.slow)])
def test_an_agent_on_0_1_shares_a_migrated_ledger(start, release_0_1, newer, tmp_path, first):
    old, new = start(PYTHONPATH=release_0_1), start(MIGRATIONS=newer)
    assert old("lusser.__file__").startswith(str(release_0_1))
    one, other = (old, new) if first == "0.1" else (new, old)

    for asker, payer, order in ((one, other, "A"), (other, one, "B")):
        id = asker(f"ask({order!r})")
        assert payer(f"approve({id!r})") == "approved"
        assert (payer(f"resume({id!r})"), asker(f"resume({id!r})")) == ("False", "True")

    assert start(PYTHONPATH=release_0_1)("ask('A')") == "True"  # It checks the format on starting.
    assert (tmp_path / "bank").read_text() == "AB"
    assert rows("select team from lusser_runs") == [{"team": "support"}] * 2


@pytest.mark.slow
@pytest.mark.parametrize("exists", [False, True])
def test_agents_that_start_at_once_migrate_once(start, newer, exists):
    agents = [start(MIGRATIONS=newer) for _ in range(4)]
    before = [start()("ask('A')")] if exists else []
    assert [agent("'ready'") for agent in agents] == ["ready"] * 4

    for number, agent in enumerate(agents):
        agent.send(f"ask('order {number}')")
    ids = [agent.answer() for agent in agents]

    assert sorted(request.id for request in Approvals().list()) == sorted(before + ids)
    assert [row["text"] for row in rows("select * from lusser_notes")] == before
    assert len(rows("select * from lusser_migrations")) == len([*newer.glob("*.sql")]) - 1


@pytest.mark.slow
def test_a_kill_at_the_end_of_a_migration_loses_nothing(start, newer):
    survivor, killed = start(MIGRATIONS=newer), start(MIGRATIONS=newer)
    id = start()("ask('A')")
    killed(
        "setattr(migrations, '_apply', lambda connection, *more, apply=migrations._apply: "
        "(apply(connection, *more), connection.tables(), os.kill(os.getpid(), 9)))"
    )

    assert (killed("ask('B')"), killed.process.wait()) == ("", -9)
    assert_not_migrated(id)
    assert survivor("ask('A')") == id
    assert rows("select * from lusser_notes") == [{"text": id}]


def test_a_migration_that_fails_changes_nothing_and_is_tried_again(start, newer, ledger):
    agent, id = start(MIGRATIONS=newer), start()("ask('A')")
    limit = "__import__('resource').setrlimit(__import__('resource').RLIMIT_FSIZE, ({}, -1))"
    if is_file := not ledger.startswith("postgresql"):  # Its disk fills up part of the way.
        last = f"insert into lusser_notes values ('{'x' * 1_000_000}')"
        agent(limit.format(200_000))
    else:
        last = "do $$ begin raise disk_full; end $$"
    (newer / "999_for_tests.sql").write_text(f"{SECOND}{last};\n")

    assert "disk" in agent(f"approve({id!r})")
    assert_not_migrated(id)

    if is_file:
        agent(limit.format(-1))
    else:
        (newer / "999_for_tests.sql").write_text(SECOND)
    assert agent(f"approve({id!r})") == "approved"
    assert rows("select * from lusser_notes")[0] == {"text": id}


def test_a_long_migration_outlasts_the_call_that_began_it(postgres, newer, monkeypatch):
    with open_ledger(postgres).transaction("test"):
        pass
    open_ledger(postgres).close()
    (newer / "999_for_tests.sql").write_text(f"select pg_sleep(2);\n{SECOND}")
    monkeypatch.setattr(migrations, "FOLDER", newer)
    monkeypatch.setattr(deadlines, "WAIT_SECONDS", 0.5)

    def is_usable():
        with suppress(LedgerError):
            return Approvals(postgres).list() == []

    assert not is_usable()
    until(is_usable)
