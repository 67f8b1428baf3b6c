"""The environment's settings for endpoints, and what endpoints answer, on real servers."""

import time
from email.utils import formatdate

import grpc
import pytest
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status

from lusser import telemetry
from lusser.telemetry import delivery
from lusser.telemetry.endpoints import endpoint_settings, named_endpoints
from tests.collector.server.harness import in_thread
from tests.tracer.otlp_servers import grpc_receiver, http_receiver, wait_until
from tests.tracer.test_telemetry import collector, emit, spooled_names, stop_sending, unsent

__all__ = ["collector", "stop_sending"]  # fixtures


@pytest.fixture
def otlp(monkeypatch):
    def set_variables(**settings):
        for name, value in settings.items():
            monkeypatch.setenv(f"OTEL_EXPORTER_OTLP_{name}", value)

    return set_variables


@pytest.fixture
def proxy(monkeypatch):
    with http_receiver() as receiver:
        for name in ("no_proxy", "NO_PROXY", "no_grpc_proxy"):
            monkeypatch.delenv(name, raising=False)
        for name in ("http_proxy", "HTTP_PROXY", "https_proxy", "all_proxy", "grpc_proxy"):
            monkeypatch.setenv(name, receiver.url)
        yield receiver


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_no_proxy_sees_spans_for_this_machine(collector, proxy, otlp, monkeypatch, host):
    monkeypatch.setenv("LUSSER_URL", collector.url.replace("127.0.0.1", host))
    monkeypatch.setattr("lusser.telemetry.writer._FLUSH_WAIT", 0.1)
    with grpc_receiver() as rpc:
        otlp(ENDPOINT=rpc.url.replace("127.0.0.1", host), PROTOCOL="grpc")
        emit("a")
        wait_until(lambda: collector.names == rpc.names == ["a"] or proxy.headers, 20)
    assert not proxy.headers


def test_a_proxy_is_used_for_another_machine(collector, proxy, monkeypatch):
    monkeypatch.setattr("lusser.telemetry.endpoints.Endpoint.is_loopback", False)
    emit("a")
    wait_until(lambda: proxy.headers)
    assert not collector.headers


@pytest.mark.parametrize("token", ["our-token", ""])
def test_netrc_is_not_read(collector, tmp_path, monkeypatch, token):
    (tmp_path / "netrc").write_text("default login ana password hunter2")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    monkeypatch.setenv("LUSSER_TOKEN", token)
    emit("a")
    wait_until(lambda: collector.names)
    assert collector.headers[0]["Authorization"] == (f"Bearer {token}" if token else None)


@pytest.mark.parametrize(
    ("exporters", "sent"), [("none", False), ("console", False), ("console, OTLP", True)]
)
def test_the_standard_endpoint_needs_the_otlp_exporter(home, otlp, monkeypatch, exporters, sent):
    monkeypatch.setenv("OTEL_TRACES_EXPORTER", exporters)
    with http_receiver() as vendor:
        otlp(ENDPOINT=vendor.url)
        emit("a")
        wait_until(lambda: vendor.names or not sent)
    assert (vendor.names, spooled_names(home)) == ((["a"], []) if sent else ([], ["a"]))


def test_no_exporter_leaves_lussers_own_endpoint_on(collector, otlp, monkeypatch):
    monkeypatch.setenv("OTEL_TRACES_EXPORTER", "none")
    with http_receiver() as vendor:
        otlp(ENDPOINT=vendor.url)
        emit("a")
        wait_until(lambda: collector.names == ["a"])
    assert not vendor.headers


@pytest.mark.parametrize("compression", ["none", "GZIP", "snappy"])
@pytest.mark.parametrize("protocol", ["grpc", "http/protobuf"])
def test_spans_arrive_whatever_the_compression(otlp, protocol, compression):
    with grpc_receiver() if protocol == "grpc" else http_receiver() as receiver:
        otlp(ENDPOINT=receiver.url, PROTOCOL=protocol, COMPRESSION=compression)
        emit("a")
        wait_until(lambda: receiver.names == ["a"])


@pytest.mark.parametrize(
    ("given", "seconds"), [("10000", 10), ("2.5", 2.5), ("999", 120), ("inf", 120), ("soon", 10)]
)
def test_a_timeout_is_in_seconds_or_milliseconds_and_never_hours(otlp, given, seconds):
    otlp(ENDPOINT="http://localhost:4318", TIMEOUT=given)
    assert named_endpoints(endpoint_settings())[0].timeout == seconds


def test_a_timeout_in_milliseconds_ends_a_request(collector, otlp, caplog):
    otlp(TIMEOUT="1000")
    collector.answer = lambda _: wait_until(lambda: "ReadTimeout" in caplog.text) or 200
    emit("a")
    wait_until(lambda: collector.names)
    assert "ReadTimeout" in caplog.text


@pytest.mark.parametrize(
    ("endpoint", "insecure", "url"),
    [
        ("localhost:4317", "", "https://localhost:4317"),
        ("localhost:4317", "TRUE", "http://localhost:4317"),
        ("http://localhost:4317", "", "http://localhost:4317"),
        ("https://localhost:4317", "true", "https://localhost:4317"),
    ],
)
def test_grpc_uses_tls_as_the_stock_exporter_does(otlp, endpoint, insecure, url):
    otlp(ENDPOINT=endpoint, PROTOCOL="grpc", INSECURE=insecure)
    [named] = named_endpoints(endpoint_settings())
    assert (named.url, named.label) == (url, endpoint)


@pytest.mark.slow
def test_a_date_in_retry_after_is_obeyed(collector, monkeypatch):
    monkeypatch.setattr(delivery, "_FIRST_RETRY", 0.001)
    collector.answer = lambda _: 200 if collector.times else 503
    until = int(time.time()) + 2
    collector.reply_headers = {"Retry-After": formatdate(until, usegmt=True)}
    emit("a")
    wait_until(lambda: collector.names == ["a"])
    assert collector.times[1] > until - 0.05


@pytest.mark.parametrize("trailer", ["google.rpc.retryinfo-bin", "grpc-status-details-bin"])
def test_retry_info_is_obeyed(otlp, monkeypatch, trailer):
    monkeypatch.setattr(delivery, "_FIRST_RETRY", 0.001)
    info, status = RetryInfo(retry_delay={"nanos": 500_000_000}), Status(code=8)
    status.details.add().Pack(info)
    with grpc_receiver() as receiver:
        receiver.trailers = [
            (trailer, (info if "retry" in trailer else status).SerializeToString())
        ]
        receiver.answer = lambda _: not receiver.times and grpc.StatusCode.RESOURCE_EXHAUSTED
        otlp(ENDPOINT=receiver.url, PROTOCOL="grpc")
        emit("a")
        wait_until(lambda: receiver.names == ["a"])
    assert receiver.times[1] - receiver.times[0] > 0.45


@pytest.mark.parametrize("protocol", ["grpc", "http/protobuf"])
def test_a_compressed_request_that_lusser_finds_too_large_is_split(tmp_path, otlp, protocol):
    with in_thread(tmp_path / "collector", max_request_mib=1) as server:
        url = server.grpc_url if protocol == "grpc" else server.http_url
        otlp(ENDPOINT=f"http://{url.partition('://')[2]}", PROTOCOL=protocol, COMPRESSION="gzip")
        tracer = telemetry.provider().get_tracer("test")
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("lusser.telemetry.encoding._MAX_BYTES", 2**21)
            for _ in range(6):
                tracer.start_span("large", attributes={"text": "word " * 60_000}).end()
            telemetry.flush()
        wait_until(lambda: server.value("select count(*) from spans") == 6, 20)
        assert server.counters()["requests_refused"]


def test_an_endpoint_that_rejects_any_request_loses_nothing(collector, home, caplog):
    collector.answer = lambda _: 400
    emit("a")
    wait_until(lambda: "HTTP 400 for any request" in caplog.text)
    collector.answer = lambda _: 200
    wait_until(lambda: collector.names == ["a"])
    assert not unsent(home).dropped


@pytest.mark.parametrize("status", [400, 500])
def test_one_bad_span_costs_no_other_of_its_request(collector, home, monkeypatch, status):
    monkeypatch.setattr(delivery, "_LONGEST_RETRY", 0.01)
    collector.answer = lambda names: status if "bad" in names else 200
    emit("a", "b", "bad", "c")
    wait_until(lambda: unsent(home).dropped)
    assert (sorted(collector.names), unsent(home).dropped[0].spans) == (["a", "b", "c"], 1)
