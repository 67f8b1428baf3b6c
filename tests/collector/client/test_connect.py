"""One way to history, whether or not a collector runs."""

import dataclasses
import math
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from uuid import UUID

import pytest

from lusser.telemetry.spool import Spool
from lusser_cli.main import main
from lusser_collector.client import connect
from lusser_collector.client import remote as client
from lusser_collector.client.address import read_address, write_address
from lusser_collector.common.records import Receipt, Verdict
from lusser_collector.errors import BadInput, HomeBusy, Unavailable
from lusser_collector.server.tokens import Tokens
from lusser_collector.store.store import Store
from tests.collector.server.harness import FREE_PORTS, LUSSER, in_process, in_thread, wait_until
from tests.collector.store.traces import agent, message, tool, trace_id

RUN = message(agent(1, None, 0), tool(2, 1, 1)).SerializeToString()


def count_spans(home):
    with connect(home) as connection:
        return connection.query("select count(*) from spans")[0][0].as_py()


@contextmanager
def another_program(code, *arguments):
    """Runs `code` in another process, which stays alive until the block ends."""
    command = [sys.executable, "-c", f"import sys\n{code}\nprint(flush=True)\nsys.stdin.read()"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([*command, *map(str, arguments)], **pipes) as process:
        assert process.stdout.readline()
        yield process


@pytest.mark.parametrize("served", [False, True])
def test_everything_works_alike_with_and_without_a_collector(home, served, monkeypatch):
    monkeypatch.setattr(client, "_BATCH_BYTES", 2 * len(RUN))
    at = datetime(2026, 1, 31, 9, 0, 0, 123456, UTC)
    verdict = Verdict(trace_id(1), False, "person", "dana", at, "wrong order")
    with ExitStack() as stack:
        url = stack.enter_context(in_thread(home)).http_url if served else None
        connection = stack.enter_context(connect())

        assert connection.collector_url == url
        assert connection.ingest([RUN] * 3) == Receipt(stored=2, repeated=4)
        connection.judge([verdict])
        connection.rebuild()
        assert connection.query("from verdicts").to_pylist() == [dataclasses.asdict(verdict)]
        with pytest.raises(BadInput, match="OTLP"):
            connection.ingest([b"\xff"])
        with pytest.raises(BadInput, match="nowhere"):
            connection.query("from nowhere")
        with pytest.raises(BadInput, match="rows"):
            connection.query("from spans", max_rows=1)


def test_a_refused_answer_leaves_the_file_closed(home):
    with pytest.raises(BadInput, match="rows") as kept, connect() as connection:
        connection.query("from range(20000)", max_rows=1)

    with Store(home, "the next command") as store:  # while `kept` still holds the error's frames
        assert store.query("select 1").num_rows == 1 and kept.value


def test_parameters_and_results_survive_the_trip(collector, home):
    values = [
        *(None, True, -(2**70), 0.1, math.inf, "naïve \0 '", b"\0\xff", Decimal("1.50")),
        datetime(2026, 1, 31, 9, 0, 0, 1, timezone(timedelta(hours=5, minutes=30))),
        datetime.fromisoformat("2026-01-31T09:00"),
        *(date(2026, 1, 31), timedelta(days=2, microseconds=1), UUID(int=7)),
        *([], ["a", None], [datetime(2026, 1, 31, tzinfo=UTC)], {"a": [1, 2]}),
    ]
    named = {f"p{index}": value for index, value in enumerate(values)}
    queries = [
        ("select " + ", ".join(f"? as {name}" for name in named), values),
        ("select " + ", ".join(f"${name} as {name}" for name in named), named),
        ("from runs where false", None),
    ]
    with connect(collector.home) as served, connect(home) as direct:
        for sql, params in queries:
            assert served.query(sql, params).equals(direct.query(sql, params))
        with pytest.raises(BadInput, match="cannot be a object"):
            served.query("select ?", [object()])


@pytest.mark.parametrize("served", [False, True])
def test_what_was_just_spooled_is_in_the_answer(home, served):
    with in_thread(home) if served else ExitStack():
        Spool(home).append(RUN)

        assert count_spans(home) == 2


def test_spooled_spans_are_counted_as_received(home):
    with in_thread(home), connect(home) as client:
        Spool(home).append(RUN)
        wait_until(lambda: client.ask("/api/counters")["spans_stored"] == 2)


def test_the_collector_reads_the_spool_unasked(home):
    with in_thread(home):
        Spool(home).append(RUN)
        wait_until(lambda: not Spool(home).status().queued_bytes)

    with Store(home, "a test") as store:
        assert store.query("from spans").num_rows == 2


def test_the_settings_name_a_collector_unless_a_home_is_given(collector, home, monkeypatch):
    monkeypatch.setenv("LUSSER_URL", collector.http_url + "/")
    monkeypatch.setenv("LUSSER_TOKEN", Tokens(collector.home).add("dana", ["read"]))

    with connect() as by_url, connect(home) as by_home:
        assert by_url.whoami()["name"] == "dana"
        assert by_home.collector_url is None


def test_the_owner_is_still_the_owner_by_url(collector, monkeypatch):
    url = collector.http_url.replace("http://127.0.0.1", "localhost")
    with connect(url=url) as stranger:
        assert "review" not in stranger.whoami()["rights"]

    monkeypatch.setenv("LUSSER_HOME", str(collector.home))

    with connect(url=url) as owner:
        assert "review" in owner.whoami()["rights"]


def test_a_proxy_is_not_used_for_loopback(collector, monkeypatch):
    monkeypatch.setenv("http_proxy", collector.grpc_url)  # which would not understand
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)

    with connect(url=collector.http_url) as connection:
        assert connection.query("select 1").num_rows == 1


def test_a_file_left_behind_is_not_mistaken_for_a_collector(home, collector):
    with in_thread(home) as running:
        stale = read_address(home)
    with connect(url=running.http_url) as gone, pytest.raises(Unavailable, match="lusser serve"):
        gone.query("select 1")

    for url in (stale.url, collector.http_url, collector.grpc_url, "nonsense"):
        write_address(home, dataclasses.replace(stale, url=url))
        with connect(home) as connection:
            assert connection.collector_url is None


@pytest.mark.parametrize("url", ["ftp://localhost", "http://[", "http://a:b", "http://me:pw@a"])
def test_a_bad_url_is_refused_without_repeating_it(url):
    with pytest.raises(BadInput, match="not usable") as refusal, connect(url=url):
        pass

    assert "pw" not in str(refusal.value)


def test_the_wait_for_the_lock_is_bounded_and_names_the_holder(home, monkeypatch):
    monkeypatch.setenv("LUSSER_LOCK_TIMEOUT", "0.1")
    home.mkdir()

    with Store(home, "lusser import"), pytest.raises(HomeBusy, match="lusser import"):
        count_spans(home)


def test_a_waiting_caller_notices_a_collector_that_starts(home, collector):
    home.mkdir()
    with Store(home, "lusser serve"), ThreadPoolExecutor() as pool, ExitStack() as stack:
        waiting = pool.submit(stack.enter_context, connect(home))
        wait_until((home / "wanted").exists)

        write_address(home, read_address(collector.home))

        assert waiting.result().collector_url == collector.http_url


def test_busy_threads_share_the_store_and_let_a_collector_start(home):
    done, together = threading.Event(), threading.Barrier(5)

    def keep_asking(number):
        with connect(home):
            together.wait()
        while not done.is_set():
            with connect(home) as connection:
                assert connection.query("select ?", [number])[0][0].as_py() == number

    with ThreadPoolExecutor(4) as pool:
        threads = [pool.submit(keep_asking, number) for number in range(4)]
        together.wait()
        with ExitStack() as stack:
            try:
                stack.enter_context(in_thread(home))
            finally:
                done.set()
            for thread in threads:
                thread.result()


def test_asking_a_collector_does_not_load_duckdb(collector):
    code = (
        "from lusser_collector.client import connect\n"
        "with connect(sys.argv[1]) as connection: connection.query('select 1')\n"
        "assert 'duckdb' not in sys.modules"
    )
    with another_program(code, collector.home) as process:
        assert process.poll() is None


def test_reading_works_while_the_collector_writes(collector, monkeypatch):
    monkeypatch.setenv("LUSSER_HOME", str(collector.home))
    command = [*LUSSER, "sql", "select count(*) > 0 as any from runs", "--format", "csv"]
    collector.send("protobuf", RUN)
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as sql:
        sent = 0
        while sql.poll() is None:
            sent += 1
            collector.send("protobuf", message(agent(1, None, 0, trace=1 + sent)))
            assert collector.value("select count(*) from runs") > sent  # as the dashboard asks

        assert (sql.returncode, sql.stdout.read().split()) == (0, ["any", "true"])


@pytest.mark.slow
def test_two_commands_and_a_starting_collector_all_succeed(home):
    Spool(home).append(RUN)
    command = [*LUSSER, "sql", "select count(*) as n from spans", "--format", "csv"]

    with ThreadPoolExecutor() as pool:
        answers = [pool.submit(subprocess.check_output, command, text=True) for _ in range(2)]
        with in_process(home, *FREE_PORTS, "--no-dashboard") as running:
            assert [answer.result().split() for answer in answers] == [["n", "2"]] * 2
            assert running.value("select count(*) from spans") == 2


def test_a_file_held_by_another_program_is_one_line_and_the_spool_is_kept(home, capsys):
    assert count_spans(home) == 0
    Spool(home).append(RUN)
    [file] = home.glob("*.duckdb")

    with another_program("import duckdb; held = duckdb.connect(sys.argv[1])", file):
        for command in (["sql", "select 1"], ["serve", *FREE_PORTS, "--no-dashboard"]):
            assert main(command) == 2
            [line] = capsys.readouterr().err.splitlines()
            assert "nother program" in line

    assert count_spans(home) == 2
