"""OTLP over gRPC."""

from typing import Any

import grpc
from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from lusser.telemetry.endpoints import Endpoint
from lusser.telemetry.transports import NotTaken, Refused, TooLarge, Transport


def connect(endpoint: Endpoint) -> Transport:
    exporter: Any = OTLPSpanExporter(endpoint.url)

    def send(payload: bytes) -> int:
        request = ExportTraceServiceRequest.FromString(payload)
        try:
            reply = exporter._client.Export(
                request, metadata=exporter._headers, timeout=exporter._timeout
            )
        except grpc.RpcError as error:
            code = error.code()
            if code is grpc.StatusCode.INVALID_ARGUMENT:
                raise Refused(f"gRPC {code.name}") from None
            if code is grpc.StatusCode.RESOURCE_EXHAUSTED and "larger" in (error.details() or ""):
                raise TooLarge(f"gRPC {code.name}") from None
            raise NotTaken(f"gRPC {code.name}") from None
        return int(reply.partial_success.rejected_spans)

    return Transport(send, exporter.shutdown)
