"""OpenTelemetry's own Python exporters, as they come."""

import datetime
import ipaddress
import ssl

import grpc
import pytest
from opentelemetry.exporter.otlp.proto.grpc import trace_exporter as over_grpc
from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.exporter.otlp.proto.http import trace_exporter as over_http
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor, SpanExportResult
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from lusser_collector.client.remote import Client
from lusser_collector.errors import Unavailable
from lusser_collector.server.tokens import Tokens
from lusser_collector.store.store import Store
from tests.collector.server.harness import in_thread

PROTOCOLS = ["http", "grpc"]


@pytest.fixture(autouse=True)
def plain_environment(monkeypatch):
    for name in ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):  # they outrank OpenTelemetry's setting
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")


def make_exporter(running, protocol, compression="NoCompression", **options):
    if protocol == "grpc":
        chosen = grpc.Compression[compression]
        return over_grpc.OTLPSpanExporter(running.grpc_url, compression=chosen, **options)
    url = f"{running.http_url}/v1/traces"
    return over_http.OTLPSpanExporter(url, compression=Compression[compression], **options)


def assert_delivers(exporter, running):
    finished, provider = InMemorySpanExporter(), TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(finished))
    tracer = provider.get_tracer("test")
    call = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "search"}
    with tracer.start_as_current_span("agent") as root:
        tracer.start_span("execute_tool search", attributes=call).end()

    result = exporter.export(finished.get_finished_spans())
    exporter.shutdown()

    assert result is SpanExportResult.SUCCESS
    run_id = f"{root.get_span_context().trace_id:032x}"
    assert running.rows("select tool from steps where run_id = ?", [run_id]) == [{"tool": "search"}]


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("compression", ["NoCompression", "Gzip", "Deflate"])
def test_they_deliver(collector, protocol, compression):
    assert_delivers(make_exporter(collector, protocol, compression), collector)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_they_try_again_after_a_failed_write(collector, protocol, monkeypatch):
    def fail_once(*arguments, **options):
        monkeypatch.setattr(Store, "ingest", ingest)
        raise Unavailable("The disk is full.")

    ingest = Store.ingest
    monkeypatch.setattr(Store, "ingest", fail_once)

    assert_delivers(make_exporter(collector, protocol, timeout=60), collector)
    assert Store.ingest is ingest


def test_they_deliver_over_tls_with_a_token(home, tmp_path, monkeypatch):
    cert, key = self_signed(tmp_path)
    token = Tokens(home).add("agents", ["send"])

    with in_thread(home, tls_cert=cert, tls_key=key, require_token=True) as running:
        with pytest.raises(Unavailable, match="CERTIFICATE_VERIFY_FAILED"):
            Client(running.http_url, token).whoami()
        monkeypatch.setenv(ssl.get_default_verify_paths().openssl_cafile_env, str(cert))
        assert Client(running.http_url, token).whoami()["name"] == "agents"

        monkeypatch.setenv("OTEL_EXPORTER_OTLP_CERTIFICATE", str(cert))
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", f"authorization=Bearer%20{token}")
        assert running.grpc_url.startswith("https://")
        for protocol in PROTOCOLS:
            assert_delivers(make_exporter(running, protocol), running)


def self_signed(folder):
    x509 = pytest.importorskip("cryptography.x509", reason="needs cryptography for a certificate")
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name.from_rfc4514_string("CN=test")
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    cert = builder.add_extension(address, critical=False).sign(key, hashes.SHA256())
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    (folder / "cert.pem").write_bytes(cert.public_bytes(pem))
    (folder / "key.pem").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain)
    )
    return folder / "cert.pem", folder / "key.pem"
