import os
import random
import shutil
import signal
import ssl
import subprocess
import sys
import threading
import traceback

import grpc
import pytest
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from lusser import telemetry
from lusser.telemetry import delivery, writer
from lusser.telemetry.encoding import encode
from lusser.telemetry.spool import Spool
from lusser.telemetry.stacks import format_stack
from tests.tracer.otlp_servers import grpc_receiver, http_receiver, spans_of, spooled, wait_until

posix = pytest.mark.skipif(os.name != "posix", reason="needs fork and signals")
PRELUDE = """
import os, signal
from lusser import telemetry
def emit(name): telemetry.provider().get_tracer("test").start_span(name).end()
"""


def emit(*names, flush=True):
    tracer = telemetry.provider().get_tracer("test")
    for name in names:
        tracer.start_span(name).end()
    if flush:
        telemetry.flush()


def run_program(code):
    return subprocess.run([sys.executable, "-c", PRELUDE + code], capture_output=True, timeout=120)


def spooled_names(home):
    return [span.name for span in spans_of(spooled(home))]


def unsent(home):
    [status] = Spool(home).status().unsent.values()
    return status


@pytest.fixture(autouse=True)
def stop_sending(monkeypatch):
    """An exporter left retrying could reach the next test's server on a reused port."""
    yield
    monkeypatch.delenv("LUSSER_URL", raising=False)
    monkeypatch.delenv("OTEL_EXPORTER_OTLP_ENDPOINT", raising=False)
    telemetry.provider()


@pytest.fixture
def collector(monkeypatch):
    with http_receiver() as receiver:
        monkeypatch.setenv("LUSSER_URL", receiver.url)
        yield receiver


def test_the_encoder_agrees_with_the_stock_one():
    tracer = telemetry.provider("agent").get_tracer("test", "1.0", attributes={"a": 1})
    state = trace.TraceState([("a", "b")])
    remote = trace.SpanContext(1, 2, is_remote=True, trace_state=state)
    parent = trace.set_span_in_context(trace.NonRecordingSpan(remote))
    attributes = {"s": "é", "i": -1, "f": 0.5, "b": False, "l": ["x"], "empty": [], "z": ""}
    spans = [tracer.start_span("plain", kind=kind) for kind in trace.SpanKind]
    spans.append(
        tracer.start_span("rich", parent, attributes=attributes, links=[trace.Link(remote)])
    )
    spans[-1].add_event("event", attributes)
    spans[-1].set_status(trace.StatusCode.ERROR, "bad")
    for span in spans:
        span.end()

    [payload] = encode(spans)

    assert ExportTraceServiceRequest.FromString(payload) == encode_spans(spans)


def test_equal_values_of_different_types_stay_apart(home):
    for value in (1, True, 1.0, "1"):
        telemetry.provider().get_tracer("test").start_span("s", attributes={"a": value}).end()
    telemetry.flush()

    kinds = [span.attributes[0].value.WhichOneof("value") for span in spans_of(spooled(home))]
    assert kinds == ["int_value", "bool_value", "double_value", "string_value"]


def test_a_stack_reads_as_python_prints_it():
    def fail(number):
        if number == 3:
            raise ExceptionGroup("both", [KeyError(1), KeyError(2)])
        if number == 4:
            raise ValueError("outer") from KeyError("inner")
        return {}[number] if number else 1 / number

    for number in (0, 1, 2, 3, 4, 0):
        with pytest.raises((ArithmeticError, LookupError, ValueError, ExceptionGroup)) as raised:
            fail(number)
        assert format_stack(raised.value) == "".join(traceback.format_exception(raised.value))
    assert format_stack(KeyError("never raised")) == "KeyError: 'never raised'\n"


def test_an_odd_span_costs_nothing(home):
    span = telemetry.provider().get_tracer("test").start_span("a\ud800", start_time=-5)
    span.set_attributes({"text": "\ud800", "big": 2**63})
    span.end()
    emit("next")

    odd, following = spans_of(spooled(home))
    assert (odd.name, following.name) == ("a?", "next")
    assert [each.value.string_value for each in odd.attributes] == ["?", str(2**63)]


def test_the_applications_settings_drop_nothing(home, monkeypatch):
    monkeypatch.setenv("OTEL_TRACES_SAMPLER", "always_off")
    monkeypatch.setenv("OTEL_ATTRIBUTE_COUNT_LIMIT", "1")
    monkeypatch.setenv("OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT", "1")
    before = trace.get_tracer_provider()
    unsampled = trace.set_span_in_context(trace.NonRecordingSpan(trace.SpanContext(1, 2, False)))

    tracer = telemetry.provider().get_tracer("test")
    tracer.start_span("s", unsampled, attributes={"a": "long", "b": "long"}).end()
    telemetry.flush()

    [span] = spans_of(spooled(home))
    assert [each.value.string_value for each in span.attributes] == ["long", "long"]
    assert trace.get_tracer_provider() is before


def test_seeding_random_does_not_repeat_ids(home):
    state = random.getstate()
    for _ in range(2):
        random.setstate(state)
        emit("s")
    assert len({span.trace_id for span in spans_of(spooled(home))}) == 2


@pytest.mark.parametrize(("setting", "expected"), [("", "support"), ("shop", "shop")])
def test_the_service_is_the_agent_unless_the_user_named_one(monkeypatch, setting, expected):
    monkeypatch.setenv("OTEL_SERVICE_NAME", setting)
    monkeypatch.setenv("OTEL_RESOURCE_ATTRIBUTES", "db.password=hunter2")
    attributes = telemetry.provider("support").resource.attributes
    assert (attributes["service.name"], attributes["db.password"]) == (expected, "[REDACTED]")


def test_spans_reach_the_spool_without_a_flush(home):
    for name in ("first", "second"):
        emit(name, flush=False)
        wait_until(lambda: Spool(home).status().queued_bytes)
        assert spooled_names(home) == [name]


def test_an_open_span_keeps_its_home(home, tmp_path, monkeypatch):
    span = telemetry.provider().get_tracer("test").start_span("old")
    monkeypatch.setenv("LUSSER_HOME", str(tmp_path / "other"))
    emit("new")
    span.end()
    telemetry.flush()

    assert (spooled_names(home), spooled_names(tmp_path / "other")) == (["old"], ["new"])


def test_an_unwritable_home_is_reported_not_raised(home, caplog):
    home.write_text("a file, not a folder")
    emit("a", "b")
    assert "Dropped 2 spans" in caplog.text


def test_a_burst_arrives_whole_when_the_process_exits(home):
    result = run_program("for n in range(10_000): emit(str(n))")
    assert result.stderr == b""
    assert spooled_names(home) == [str(number) for number in range(10_000)]


@posix
def test_flushed_spans_survive_a_kill(home):
    result = run_program("emit('a'); telemetry.flush(); os.kill(os.getpid(), signal.SIGKILL)")
    assert result.returncode == -signal.SIGKILL
    assert spooled_names(home) == ["a"]


FORKING = """
import threading
def chatter():
    for _ in range(200): emit("thread"); telemetry.flush()
emit("parent")
threading.Thread(target=chatter).start()
for _ in range(10):
    if os.fork() == 0:
        emit("child"); telemetry.flush(); os._exit(0)
    assert os.wait()[1] == 0
"""


@posix
def test_a_fork_neither_repeats_nor_loses_spans(home):
    assert run_program(FORKING).returncode == 0
    assert sorted(spooled_names(home)) == ["child"] * 10 + ["parent"] + ["thread"] * 200


FORKING_AT_THE_START = """
import sys, threading, time, lusser
def first_run(name):
    with lusser.run(name): pass
class Watcher:
    def find_spec(self, name, *_):
        if name == sys.argv[1] and not importing.is_set():
            importing.set()
importing = threading.Event()
sys.meta_path.insert(0, Watcher())
thread = threading.Thread(target=first_run, args=["thread"])
thread.start()
assert importing.wait(60)
if os.fork() == 0:
    signal.alarm(30); first_run("child"); os._exit(0)
assert os.wait()[1] == 0
thread.join()
"""


@posix
@pytest.mark.parametrize("importing", ["opentelemetry.sdk.trace", "requests"])
def test_a_fork_while_another_thread_makes_the_first_run(collector, importing):
    result = run_program(FORKING_AT_THE_START.replace("sys.argv[1]", repr(importing)))

    assert (result.returncode, b"Traceback" in result.stderr) == (0, False)
    assert sorted(collector.names) == ["invoke_agent child", "invoke_agent thread"]


@posix
def test_a_fork_keeps_sending(collector):
    assert run_program(FORKING).returncode == 0
    emit()
    wait_until(lambda: len(collector.names) >= 211)
    assert sorted(collector.names) == ["child"] * 10 + ["parent"] + ["thread"] * 200


@posix
@pytest.mark.slow
def test_a_fork_survives_grpc(monkeypatch):
    with grpc_receiver() as receiver:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", receiver.url)
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")
        assert run_program(FORKING).returncode == 0
        emit()
        wait_until(lambda: len(receiver.names) >= 211)


def test_a_flush_waits_for_a_healthy_endpoint(collector, home, monkeypatch):
    monkeypatch.setattr(writer, "_FLUSH_WAIT", 30)
    emit("a")

    assert collector.names == ["a"]
    assert spooled_names(home) == []
    assert unsent(home).queued_bytes == 0


def test_each_endpoint_gets_only_its_own_credentials(collector, monkeypatch, home):
    with http_receiver() as vendor:
        monkeypatch.setenv("LUSSER_TOKEN", "our-token")
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", vendor.url)
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "x-vendor=their%20key")
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_COMPRESSION", "gzip")
        emit("a")
        wait_until(lambda: collector.names == vendor.names == ["a"])

    [ours], [theirs] = collector.headers, vendor.headers
    assert (ours["Authorization"], ours["x-vendor"]) == ("Bearer our-token", None)
    assert (theirs["Authorization"], theirs["x-vendor"]) == (None, "their key")
    assert theirs["Content-Encoding"] == "gzip"


def test_one_endpoint_named_twice_gets_one_copy(collector, monkeypatch, home):
    same = collector.url.replace("127.0.0.1", "localhost") + "/"
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", same)
    emit("a")
    wait_until(lambda: unsent(home).queued_bytes == 0)
    assert collector.names == ["a"]


@pytest.mark.parametrize("status", [307, 401, 404, 500, 503])
def test_what_was_not_taken_is_sent_later(collector, home, caplog, status):
    collector.answer = lambda _: status
    emit("a")
    wait_until(lambda: f"HTTP {status}" in caplog.text)
    assert unsent(home).queued_bytes > 0

    collector.answer = lambda _: 200
    wait_until(lambda: unsent(home).queued_bytes == 0)
    assert collector.names == ["a"]


def test_a_later_process_sends_what_an_earlier_one_could_not(collector):
    collector.answer = lambda _: 503
    assert b"did not take spans" in run_program("emit('early')").stderr

    collector.answer = lambda _: 200
    run_program("emit('late')")
    wait_until(lambda: len(collector.names) == 2)
    assert collector.names == ["early", "late"]


def test_a_hung_endpoint_is_waited_for_once(collector, monkeypatch):
    release = threading.Event()
    collector.answer = lambda _: release.wait() and 200
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "600")
    monkeypatch.setattr(writer, "_FLUSH_WAIT", 0.05)
    emit("first")

    monkeypatch.setattr(writer, "_FLUSH_WAIT", 600)
    monkeypatch.setattr(writer, "_WAIT_SHARE", 1e9)
    for _ in range(50):  # 50 waits of 30 s would outlast the test's timeout
        emit("more")
    release.set()

    wait_until(lambda: len(collector.names) == 51)


def test_a_hung_endpoint_does_not_keep_a_process_alive(collector, home):
    release = threading.Event()
    collector.answer = lambda _: release.wait() and 503
    result = run_program("telemetry.provider(); telemetry.exporter._EXIT_SILENCE = 0.1; emit('a')")
    release.set()

    assert b"it was too slow" in result.stderr
    assert unsent(home).queued_bytes > 0


def test_a_refused_request_costs_no_other(collector, home):
    collector.answer = lambda _: 503
    for name in ("a", "bad", "b"):
        emit(name)
    collector.answer = lambda names: 400 if "bad" in names else 200

    wait_until(lambda: unsent(home).queued_bytes == 0)
    assert collector.names == ["a", "b"]
    [dropped] = unsent(home).dropped
    assert (dropped.spans, dropped.reason) == (1, "the endpoint refused them (HTTP 400)")


def test_requests_that_break_the_endpoint_block_no_other(collector, home, monkeypatch):
    monkeypatch.setattr(delivery, "_FIRST_RETRY", 0.001)
    monkeypatch.setattr(delivery, "_LONGEST_RETRY", 0.01)
    collector.answer = lambda _: 500
    for name in ("bad", "bad", "bad", "bad", "a"):
        emit(name)
    wait_until(lambda: len(collector.headers) > 100)
    assert not unsent(home).dropped  # An endpoint that fails on everything is just down.

    collector.answer = lambda names: 500 if "bad" in names else 200
    wait_until(lambda: collector.names == ["a"])
    sent = ["a"]
    while unsent(home).queued_bytes:
        sent.append(str(len(sent)))
        emit(sent[-1])
        wait_until(lambda: collector.names == sent)
    assert [dropped.spans for dropped in unsent(home).dropped] == [4]


def test_a_request_that_is_too_large_is_split(collector):
    collector.answer = lambda names: 413 if len(names) > 2 else 200
    emit(*"abcdefg")
    wait_until(lambda: collector.names == list("abcdefg"))


def test_a_partial_success_is_counted(collector, home):
    collector.rejected = 1
    emit("a")
    wait_until(lambda: unsent(home).dropped)
    assert unsent(home).dropped[0].spans == 1


def test_an_endpoint_works_without_a_writable_home(collector, home):
    home.write_text("a file, not a folder")
    emit("a")
    wait_until(lambda: collector.names == ["a"])


def test_credentials_in_an_address_are_not_kept_or_logged(collector, home, monkeypatch, caplog):
    monkeypatch.setenv("LUSSER_URL", collector.url.replace("//", "//bob:hunter2@"))
    collector.answer = lambda _: 503
    emit("a")
    wait_until(lambda: "did not take" in caplog.text)

    assert list(Spool(home).status().unsent) == [f"{collector.url}/v1/traces"]
    assert "hunter2" not in caplog.text


def test_grpc_with_headers_and_a_retry(monkeypatch, home):
    with grpc_receiver() as receiver:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", receiver.url)
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_TRACES_HEADERS", "x-team=blue")
        receiver.answer = lambda _: grpc.StatusCode.UNAVAILABLE
        emit("a")
        emit("bad")
        wait_until(lambda: receiver.headers)
        receiver.answer = lambda names: "bad" in names and grpc.StatusCode.INVALID_ARGUMENT
        wait_until(lambda: unsent(home).queued_bytes == 0)

    assert receiver.names == ["a"]
    assert receiver.headers[-1]["x-team"] == "blue"


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
def test_tls_is_verified_against_the_named_certificate(tmp_path, monkeypatch, caplog):
    command = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -keyout key "
        "-out cert -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    )
    subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "cert", tmp_path / "key")

    with http_receiver(tls) as receiver:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", receiver.url)
        emit("a")
        wait_until(lambda: "SSLError" in caplog.text)

        monkeypatch.setenv("OTEL_EXPORTER_OTLP_CERTIFICATE", str(tmp_path / "cert"))
        emit("b")
        wait_until(lambda: receiver.names == ["a", "b"])
