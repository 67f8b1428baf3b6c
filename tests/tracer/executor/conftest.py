import asyncio
import functools
from contextvars import copy_context
from uuid import uuid4

import pytest

import lusser
from lusser.ledger import open_ledger
from lusser.testing import capture, fake_clock
from scripts import local_postgres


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
def postgres_cluster():
    if not local_postgres.find_programs():
        pytest.skip("needs psycopg, and PostgreSQL's initdb and pg_ctl")
    with local_postgres.cluster(fsync=False) as cluster:
        yield cluster


@pytest.fixture
def postgres_server(postgres_cluster):
    return postgres_cluster.url


@pytest.fixture
def proxy(postgres):
    with local_postgres.Proxy(postgres) as proxy:
        yield proxy
        open_ledger(proxy.url).close()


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
