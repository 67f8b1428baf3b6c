import os

import pytest
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor, SpanExporter, SpanExportResult

from lusser.telemetry.spool import Spool

pytest.register_assert_rewrite(f"{__package__}.suite", f"{__package__}.adapter_suite")

# No framework may call its makers.
os.environ |= {"PYDANTIC_AI_NO_VERSION_CHECK": "1", "LANGSMITH_TRACING": "false"}


def pytest_itemcollected(item):
    """Each is quick, but three frameworks make them too many for `make test`."""
    if item.function.__module__.endswith("adapter_suite"):
        item.add_marker(pytest.mark.slow)


@pytest.fixture(autouse=True)
def _no_certificates(monkeypatch, tmp_path):
    """Every client would load them all, though the model is plain HTTP on loopback."""
    monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    monkeypatch.setenv("SSL_CERT_DIR", str(tmp_path))


class ToSpool(SpanExporter):
    def __init__(self, home):
        self.spool = Spool(home)
        self.exported = 0

    def export(self, spans):
        self.spool.append(encode_spans(spans).SerializeToString())
        self.exported += len(spans)
        return SpanExportResult.SUCCESS


@pytest.fixture
def app_provider(home):
    """An application's own provider, whose spans reach the store unredacted."""
    provider, exporter = TracerProvider(), ToSpool(home)
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    yield provider
    assert exporter.exported, "The framework's tracing was meant to be on."


@pytest.fixture(
    params=[
        pytest.param(("sync", False), id="sync"),
        pytest.param(("stream", True), id="stream-traced", marks=pytest.mark.slow),
    ]
)
def way(request):
    """How a framework is started, and the provider for its own tracing, if that is on."""
    entry, traced = request.param
    return entry, request.getfixturevalue("app_provider") if traced else None
