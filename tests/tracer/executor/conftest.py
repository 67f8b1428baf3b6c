import asyncio
import functools
import os
import shutil
import socket
import subprocess
import tempfile
from contextvars import copy_context
from pathlib import Path
from uuid import uuid4

import pytest

import lusser
from lusser.ledger import open_ledger
from lusser.testing import capture, fake_clock


class Style:
    """Makes tools and calls in one style, so that a test is written once for sync and async."""

    def __init__(self, runner):
        self.runner = runner

    def tool(self, function, **options):
        @functools.wraps(function)
        async def awaitable(*args, **kwargs):
            await asyncio.sleep(0)
            return function(*args, **kwargs)

        description = function.__doc__ or f"Use {function.__name__} when testing."
        made = awaitable if self.runner else function
        return lusser.tool(description=description, **options)(made)

    def call(self, run, *args, **kwargs):
        if self.runner:
            return self.runner.run(run.acall(*args, **kwargs), context=copy_context())
        return run.call(*args, **kwargs)

    def resume(self, executor, *args, **kwargs):
        if self.runner:
            return self.runner.run(executor.aresume(*args, **kwargs), context=copy_context())
        return executor.resume(*args, **kwargs)


@pytest.fixture(params=["sync", "async"])
def style(request):
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        yield Style(runner if request.param == "async" else None)


@pytest.fixture
def captured():
    with capture() as captured:
        yield captured


@pytest.fixture
def clock():
    with fake_clock() as clock:
        yield clock


@pytest.fixture
def paid():
    return []


@pytest.fixture
def refund(style, paid):
    """Makes an irreversible tool that pays whenever it runs."""

    def refund(order: str, amount: float = 10, reason: str = "") -> str:
        paid.append((order, amount))
        return f"refunded {order}"

    return lambda **options: style.tool(refund, **{"irreversible": True} | options)


@pytest.fixture(scope="session")
def postgres_server():
    """A throw-away cluster on loopback."""
    pytest.importorskip("psycopg")
    found = [shutil.which("initdb"), *sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))]
    if not (found := [*filter(None, found)]):
        pytest.skip("needs PostgreSQL's initdb and pg_ctl")
    programs = Path(found[-1]).resolve().parent
    owner = "postgres" if os.geteuid() == 0 else None  # PostgreSQL will not run as root.
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder:
        if owner:
            shutil.chown(folder, owner)

        def run(program, *arguments):
            command = [programs / program, "-D", f"{folder}/data", *arguments]
            subprocess.run(command, user=owner, cwd=folder, check=True, capture_output=True)

        run("initdb", "--no-sync", "--auth=trust", "--username=lusser", "--encoding=UTF8")
        settings = f"-h 127.0.0.1 -p {port} -k {folder} -F"
        run("pg_ctl", "start", "--wait", "-l", f"{folder}/log", "-o", settings)
        try:
            yield f"postgresql://lusser@127.0.0.1:{port}/postgres"
        finally:
            run("pg_ctl", "stop", "--mode=immediate")


@pytest.fixture
def postgres(postgres_server):
    """The URL of an empty schema."""
    import psycopg

    schema = f"test_{uuid4().hex}"
    with psycopg.connect(postgres_server, autocommit=True) as connection:
        connection.execute(f"create schema {schema}")
    url = f"{postgres_server}?options=-csearch_path%3D{schema}&application_name={schema}"
    yield url
    open_ledger(url).close()


@pytest.fixture(params=["sqlite", "postgres"])
def ledger(request, tmp_path, monkeypatch, captured):
    """Every executor in the test uses this ledger."""
    is_file = request.param == "sqlite"
    place = str(tmp_path / "ledger.sqlite") if is_file else request.getfixturevalue("postgres")
    monkeypatch.setenv("LUSSER_LEDGER", place)
    return place
