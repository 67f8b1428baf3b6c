import os

import pytest
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor, SpanExporter, SpanExportResult

from lusser.telemetry.spool import Spool

# No framework may call its makers.
os.environ |= {"PYDANTIC_AI_NO_VERSION_CHECK": "1", "LANGSMITH_TRACING": "false"}


class ToSpool(SpanExporter):
    def __init__(self, home):
        self.spool = Spool(home)

    def export(self, spans):
        self.spool.append(encode_spans(spans).SerializeToString(), len(spans))
        return SpanExportResult.SUCCESS


@pytest.fixture
def app_provider(home):
    """An application's own provider, whose spans reach the store unredacted."""
    provider = TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(ToSpool(home)))
    return provider


@pytest.fixture(params=["untraced", "traced"])
def tracing(request, app_provider):
    return app_provider if request.param == "traced" else None
