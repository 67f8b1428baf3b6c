import json
import socket
import ssl
import threading
from urllib.parse import urlsplit

import grpc
import pytest
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

import lusser as tracer
from lusser.telemetry import delivery
from lusser_collector.errors import BadInput, Unavailable
from lusser_collector.export import exporting, forwarding
from lusser_collector.export.targets import read_target
from lusser_collector.server.tokens import Tokens
from lusser_collector.store.positions import forwarded_through, lags
from lusser_collector.store.store import Store
from tests.collector.export.histories import a_run, tables
from tests.collector.export.strict import checked, over_grpc, over_http
from tests.collector.server.harness import FREE_PORTS, in_process, in_thread, wait_until
from tests.collector.server.test_exporters import self_signed
from tests.collector.store.traces import encode, put, span
from tests.tracer.otlp_servers import grpc_receiver, http_receiver


@pytest.fixture(autouse=True)
def quickly(monkeypatch):
    monkeypatch.setattr(forwarding, "_POLL_SECONDS", 0.05)
    monkeypatch.setattr(delivery, "_LONGEST_RETRY", 0.25)


def named(*names):
    return encode(*(span(1, None, 0, name=name, trace=hash(name) % 2**64) for name in names))


def lag_of(collector, place=0):
    return lags(collector.home, collector.owner().query)[place]


def wait_for_forwarding(collector):
    wait_until(
        lambda: not any(lag.waiting_spans for lag in lags(collector.home, collector.owner().query))
    )


def test_each_target_gets_every_span_and_only_its_own_headers(home, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "x-vendor=key")
    with http_receiver() as web, grpc_receiver() as rpc:
        urls = [
            web.url.replace("//", "//ana:p%40ss@") + "#X-Scope-OrgID=team%20a",
            rpc.url.replace("http", "grpc") + "#x-key=abc==",
        ]
        with in_thread(home, forward=urls) as collector:
            collector.owner().ingest([named("a", "b", "password=hunter2")])
            wait_for_forwarding(collector)

    assert sorted(web.names) == sorted(rpc.names) == ["a", "b", "password=[REDACTED]"]
    [[by_http], [by_grpc]] = web.headers, rpc.headers
    assert (by_http["x-scope-orgid"], by_http["authorization"]) == ("team a", "Basic YW5hOnBAc3M=")
    assert by_grpc["x-key"] == "abc==" and not {"x-vendor", "authorization"} & {*by_grpc}
    assert not by_http["x-key"] and not by_http["x-vendor"]
    assert not any(word in (home / "forwarding.json").read_text() for word in ("ana", "abc"))


@pytest.mark.parametrize("receiver", [over_http, over_grpc])
def test_a_strict_receiver_takes_every_span(filled, receiver):
    with receiver() as (url, spans), in_thread(filled, forward=[url]) as collector:
        wait_for_forwarding(collector)
        assert (lag_of(collector).sent_spans, lag_of(collector).rejected_spans) == (16 + 3, 0)
    assert len({(span.trace_id, span.span_id) for span in spans}) == len(spans) == 16 + 3


def test_the_strict_receiver_is_strict():
    request = TracesData.FromString(named("a"))
    put(request.resource_spans[0].resource, {"service.name": "shop"})
    assert checked(request.SerializeToString())
    with pytest.raises(AssertionError, match="unknown field"):
        checked(request.SerializeToString() + b"\x78\x01")
    request.resource_spans[0].scope_spans[0].spans[0].span_id = b"short"
    with pytest.raises(AssertionError, match="ids"):
        checked(request.SerializeToString())


@pytest.mark.slow
@pytest.mark.parametrize("scheme", ["https", "grpcs"])
def test_a_second_lusser_gets_the_same_runs_over_tls(filled, tmp_path, scheme):
    (cert, key), other = self_signed(tmp_path), tmp_path / "other"
    token = Tokens(other).add("ana", ["send", "review"])

    with in_thread(other, tls_cert=cert, tls_key=key, require_token=True) as target:
        address = urlsplit(target.http_url if scheme == "https" else target.grpc_url).netloc
        url = f"{scheme}://{address}#Authorization=Bearer {token}"
        with in_thread(filled, forward=[url]) as distrustful:
            assert wait_until(lambda: lag_of(distrustful).error) in ("SSLError", "gRPC UNAVAILABLE")
        with in_thread(filled, forward=[f"{url}&tls.ca={cert}"]) as collector:
            wait_for_forwarding(collector)

    assert tables(other) == tables(filled)


def test_a_client_certificate_is_presented(lusser, filled, tmp_path):
    cert, key = self_signed(tmp_path)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(cert, key)
    tls.load_verify_locations(cert)
    tls.verify_mode = ssl.CERT_REQUIRED

    with http_receiver(tls) as web:
        url = f"{web.url}#tls.ca={cert}&tls.cert={cert}&tls.key={key}"
        assert lusser("export", "resumed", "--to", url)[0] == 0
    assert web.names == ["span", "span", "lusser.verdict"]


@pytest.mark.slow
@pytest.mark.parametrize("status", [503, 500, 401, 400])
def test_a_target_that_is_down_holds_up_nobody_and_gets_everything_later(home, status):
    with http_receiver() as down, http_receiver() as up:
        down.answer = lambda names: status
        with in_thread(home, forward=[down.url, up.url]) as collector:
            for name in "abc":
                collector.owner().ingest([named(name)])
            wait_until(lambda: len(up.names) == 3 and lag_of(collector).error)
            lag = lag_of(collector)
            assert (lag.waiting_spans, lag.rejected_spans) == (3, 0) and lag.seconds > 0
            assert str(status) in lag.error and forwarded_through(home) == 0

        down.answer = lambda names: 200
        with in_thread(home, forward=[down.url, up.url]) as collector:
            wait_for_forwarding(collector)
            assert (lag_of(collector).sent_spans, lag_of(collector).error) == (3, None)
    assert down.names == up.names == ["a", "b", "c"]


def test_a_target_that_hangs_does_not_hold_up_ingest(home):
    reached, released = threading.Event(), threading.Event()
    with http_receiver() as web, in_thread(home, forward=[web.url]) as collector:
        web.answer = lambda names: (reached.set(), released.wait(60), 200)[-1]
        collector.owner().ingest([named("a")])
        assert reached.wait(60)
        assert collector.owner().ingest([named("b")]).stored == 1 and not web.names
        released.set()
        wait_for_forwarding(collector)
    assert web.names == ["a", "b"]


def test_one_refused_span_costs_no_other_and_is_counted(home):
    with http_receiver() as web, grpc_receiver() as rpc:
        web.answer = lambda names: 413 if len(names) > 2 else 400 if "bad" in names else 200
        rpc.answer = lambda names: grpc.StatusCode.INVALID_ARGUMENT if "bad" in names else None
        with in_thread(home, forward=[web.url, rpc.url.replace("http", "grpc")]) as collector:
            collector.owner().ingest([named(*"abc", "bad", *"de")])
            wait_for_forwarding(collector)
            counts = {
                (lag.sent_spans, lag.rejected_spans) for lag in lags(home, collector.owner().query)
            }
    assert web.names == rpc.names == [*"abcde"] and counts == {(5, 1)}


@pytest.mark.slow
@pytest.mark.parametrize("protocol", ["http", "grpc"])
def test_a_span_that_a_target_always_fails_on_is_counted_and_blocks_nothing(
    home, monkeypatch, protocol
):
    monkeypatch.setattr(delivery, "_LONGEST_RETRY", 0.01)
    failure, success = (500, 200) if protocol == "http" else (grpc.StatusCode.INTERNAL, None)
    with {"http": http_receiver, "grpc": grpc_receiver}[protocol]() as target:
        target.answer = lambda names: failure if "bad" in names else success
        with in_thread(home, forward=[target.url.replace("http", protocol)]) as collector:
            collector.owner().ingest([named("bad")])
            wait_until(lambda: len(target.headers) > 10)  # So far it looks like an outage.
            assert (lag_of(collector).rejected_spans, forwarded_through(home)) == (0, 0)

            collector.owner().ingest([named("a", "b")])
            wait_for_forwarding(collector)
            lag = lag_of(collector)
    assert (lag.sent_spans, lag.rejected_spans, lag.error) == (2, 1, None)
    assert sorted(target.names) == ["a", "b"] and forwarded_through(home) > 0


@pytest.mark.slow
def test_a_target_that_is_left_out_keeps_its_place_and_frees_retention(home):
    with http_receiver() as web:
        for urls, name in (([web.url], "a"), ([], "b"), ([web.url], "c")):
            with in_thread(home, forward=urls) as collector:
                collector.owner().ingest([named(name)])
                wait_for_forwarding(collector)
            assert (forwarded_through(home) is None) == (not urls)
        (home / "history.duckdb").unlink()
        with in_thread(home, forward=[web.url]) as collector:
            collector.owner().ingest([named("anew")])
            wait_until(lambda: len(web.names) == 4)
    assert web.names == ["a", "b", "c", "anew"]


def test_with_the_usual_port_taken_by_the_target_a_run_reaches_both(home, monkeypatch):
    with http_receiver() as jaeger:
        monkeypatch.setattr("lusser_collector.server.process.HTTP_PORT", urlsplit(jaeger.url).port)
        with in_thread(home, port=None, forward=[jaeger.url]) as collector:
            with tracer.run("support") as run:
                run.record("search", {}, "found")
            wait_until(lambda: len(jaeger.names) == 2)
            assert collector.value("select agent from runs") == "support"


@pytest.mark.parametrize(
    ("option", "url"), [("port", "http://localhost:{}"), ("grpc_port", "grpc://127.0.0.1:{}")]
)
def test_forwarding_to_itself_is_refused(home, option, url):
    port = free_port()
    with (
        pytest.raises(BadInput, match="cannot forward to itself"),
        in_thread(home, forward=[url.format(port)], **{option: port}),
    ):
        pass


@pytest.mark.parametrize(
    "url",
    [
        "ftp://localhost#k=secret",
        "http://secret@localhost:port",
        "http://",
        "secret",
        "http://localhost#secret",
        "http://localhost#a b=secret",
        "http://localhost#k=secret%0Ax",
        "http://localhost#tls.ca=ca.pem",
        "https://localhost#tls.ca=missing.pem",
        "https://localhost#tls.key=key.pem",
    ],
)
def test_a_bad_url_is_refused_without_quoting_it(url):
    with pytest.raises(BadInput) as refusal:
        read_target(url)
    assert "secret" not in str(refusal.value)


def test_an_http_url_with_the_port_of_grpc_gets_that_advice():
    assert "grpc://" in read_target("http://localhost:4317").advice
    assert "grpc://" not in read_target("grpc://localhost:4317").advice


@pytest.mark.parametrize("content", ['{"format": 2, "targets": {}}', "{"])
def test_positions_that_cannot_be_read_are_left_untouched(home, content):
    home.mkdir()
    (home / "forwarding.json").write_text(content)
    with pytest.raises(Unavailable, match=r"forwarding\.json"), in_thread(home):
        pass
    assert (home / "forwarding.json").read_text() == content


def test_export_to_an_endpoint_says_what_did_not_arrive(lusser, filled, monkeypatch):
    monkeypatch.setattr(exporting, "_MAX_WAIT_SECONDS", 0.3)
    with http_receiver() as web:
        web.rejected = 1
        status, _, said = lusser("export", "resumed", "--to", web.url)
        assert status == 2 and "rejected 2 of 2 spans, 1 verdict" in said
        web.answer = lambda names: 503
        status, _, said = lusser("export", "--to", web.url)
        assert status == 2 and "HTTP 503" in said


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@pytest.mark.slow
def test_killing_the_target_and_then_the_collector_loses_no_span(home, tmp_path):
    other, port, total = tmp_path / "other", str(free_port()), 3 * 6000
    with Store(home, "test") as store:
        for first in range(1, 6001, 500):
            store.ingest([encode(*(one for n in range(first, first + 500) for one in a_run(n)))])

    def target():
        return in_process(other, "--no-dashboard", "--port", port, "--grpc-port", "0")

    def source():
        return in_process(home, "--no-dashboard", *FREE_PORTS, "--forward", f"127.0.0.1:{port}")

    def position():
        return next(iter(json.loads((home / "forwarding.json").read_text())["targets"].values()))

    with source() as collector:
        with target() as first:
            wait_until(lambda: first.counters()["spans_stored"])
        wait_until(lambda: position()["error"])
        collector.owner().ingest([encode(*a_run(9000))])
        before = position()["sent_spans"]
        with target() as second:
            wait_until(lambda: position()["sent_spans"] > before)
            collector.process.kill()
            collector.process.wait()
            assert position()["sent_spans"] < total
            with source() as restarted:
                wait_for_forwarding(restarted)
            assert second.value("select count(*) from spans") == total + 3
    assert tables(other, ["runs"]) == tables(home, ["runs"])
