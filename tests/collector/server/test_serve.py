"""`lusser serve` and `lusser token`, as a user runs them."""

import json
import signal
import socket
import stat
import sys
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from lusser_cli.main import main
from lusser_collector.errors import BadInput
from lusser_collector.server import dashboard
from lusser_collector.server.ports import listen, port_of
from lusser_collector.server.tokens import Tokens
from tests.collector.server.harness import FREE_PORTS, in_process, in_thread, wait_until
from tests.collector.store.traces import agent, message
from tests.systems import posix


@pytest.fixture
def taken():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield port_of(listener)


def refusal(capsys, *arguments):
    assert main(arguments) == 2
    [line] = capsys.readouterr().err.splitlines()
    return line


def is_listening(url):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", urlsplit(url).port)) == 0


@pytest.mark.slow
@posix("signals")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=lambda it: it.name)
def test_a_signal_stops_it_cleanly(home, number):
    settings = {"LUSSER_PORT": "0", "LUSSER_GRPC_PORT": "0", "LUSSER_NO_DASHBOARD": "1"}
    with in_process(home, environment=settings) as running:
        assert running.http_url.startswith("http://127.0.0.1:")
        assert stat.S_IMODE((home / "collector.json").stat().st_mode) == 0o600
        running.send("grpc", message(agent(1, None, 0)))

        running.process.send_signal(number)

        assert running.process.communicate()[0] == ""
        assert running.process.returncode == 0
        assert not (home / "collector.json").exists()


@pytest.mark.slow
@posix("signals")
@pytest.mark.parametrize("name", ["SIGINT", "SIGKILL"])
def test_the_dashboard_starts_and_ends_with_the_collector(home, name):
    with in_process(home, *FREE_PORTS, "--dashboard-port", "0") as running:
        url = running.printed[0].split()[1]
        wait_until(lambda: is_listening(url))

        running.process.send_signal(signal.Signals[name])

        output = running.process.communicate(timeout=60)[0]  # the child holds this pipe too
        assert "Traceback" not in output
        assert not is_listening(url)


def test_spans_are_still_collected_when_the_dashboard_fails(home, monkeypatch, caplog):
    monkeypatch.setattr(dashboard, "_COMMAND", (sys.executable, "-c", "raise SystemExit(3)"))

    with in_thread(home, dashboard=True, dashboard_port=0) as running:
        wait_until(lambda: "The dashboard stopped (status 3)" in caplog.text)

        assert running.send("protobuf", message(agent(1, None, 0))).status == 200


def test_the_browser_opens_once_the_dashboard_listens(home, monkeypatch):
    page = (
        "import socket, sys; port = int(sys.argv[sys.argv.index('--port') + 1]);"
        "listener = socket.create_server(('127.0.0.1', port)); sys.stdin.read()"
    )
    opened = []
    monkeypatch.setattr(dashboard, "_COMMAND", (sys.executable, "-c", page))
    monkeypatch.setattr(dashboard, "_open", lambda url: opened.append(is_listening(url)))

    with in_thread(home, dashboard=True, dashboard_port=0, open_browser=True):
        wait_until(lambda: opened)

    assert opened == [True]


def test_a_usual_port_that_is_taken_gives_way_to_a_free_one(taken, caplog):
    with listen("127.0.0.1", None, taken, "--port") as listener:
        assert f"Port {taken} is in use, so --port is {port_of(listener)} instead" in caplog.text


def test_a_port_is_taken_even_where_the_system_would_let_it_be_bound_again(monkeypatch):
    """SO_REUSEPORT does here what macOS does for a port that Docker holds on every address."""
    monkeypatch.setattr(socket, "create_server", partial(socket.create_server, reuse_port=True))
    with socket.create_server(("127.0.0.1", 0)) as jaeger:
        usual = port_of(jaeger)
        with listen("127.0.0.1", None, usual, "--port") as listener:
            assert port_of(listener) != usual
        with pytest.raises(BadInput, match="is in use"):
            listen("127.0.0.1", usual, usual, "--port")


@pytest.mark.parametrize("flag", ["--port", "--grpc-port", "--dashboard-port"])
def test_a_named_port_that_is_taken_is_an_error(capsys, taken, flag):
    line = refusal(capsys, "serve", *FREE_PORTS, "--dashboard-port", "0", flag, str(taken))

    assert f"Port {taken} is in use. Choose another with {flag}." in line


def test_a_second_collector_names_the_first(collector, capsys, monkeypatch):
    monkeypatch.setenv("LUSSER_HOME", str(collector.home))

    assert collector.http_url in refusal(capsys, "serve", *FREE_PORTS, "--no-dashboard")


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        (["--port", "70000"], "--port"),
        (["--require-token"], "lusser token add"),
        (["--tls-cert", __file__], "Give both"),
        (["--tls-cert", __file__, "--tls-key", __file__], "PEM certificate"),
        (["--tls-cert", "absent.pem", "--tls-key", "absent.key"], "absent.pem"),
        (["--verdict-from", "solved=high"], "solved=0.8"),
    ],
)
def test_bad_settings_get_one_line(capsys, options, complaint):
    assert complaint in refusal(capsys, "serve", *FREE_PORTS, "--no-dashboard", *options)


def test_rebuild_works_with_and_without_a_collector(home, capsys):
    with in_thread(home) as running:
        running.send("protobuf", message(agent(1, None, 0)))
        assert main(["rebuild"]) == 0
    assert main(["rebuild"]) == 0

    assert capsys.readouterr().out == "Rebuilt 1 run.\n" * 2


def test_a_token_is_shown_once_and_kept_as_a_hash(home, capsys):
    assert main(["token", "add", "dana@example.com", "--rights", "review, read"]) == 0
    secret = capsys.readouterr().out.strip()

    assert main(["token", "list", "--format", "json"]) == 0
    listed = capsys.readouterr().out
    assert json.loads(listed) == [Tokens(home).find(secret)]
    assert Tokens(home).find(secret)["rights"] == ["read", "review"]
    assert secret not in listed + Path(home, "tokens.json").read_text()

    assert main(["token", "remove", "dana@example.com"]) == 0
    assert Tokens(home).find(secret) is None


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["add"], "name is missing"),
        (["add", "eve"], "send, read, review"),
        (["add", "eve", "--rights", "own"], "send, read, review"),
        (["add", "DANA", "--rights", "read"], "There is a token"),
        (["add", "e\nve", "--rights", "read"], "Name the token"),
        (["remove", "eve"], "No token is named"),
    ],
)
def test_a_bad_token_command_gets_one_line(home, capsys, arguments, complaint):
    Tokens(home).add("dana", ["read"])

    assert complaint in refusal(capsys, "token", *arguments)


@pytest.mark.parametrize(
    ("saved", "complaint"), [('{"format": 2}', "newer"), ("{", "damaged"), ("[]", "damaged")]
)
def test_a_token_file_that_cannot_be_read_is_left_alone(home, capsys, saved, complaint):
    home.mkdir()
    (home / "tokens.json").write_text(saved)

    assert complaint in refusal(capsys, "token", "add", "dana", "--rights", "read")
    assert (home / "tokens.json").read_text() == saved
