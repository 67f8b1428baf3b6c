"""OTLP over gRPC."""

import os
import threading
from typing import Any

import grpc
from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from lusser.telemetry.endpoints import Endpoint
from lusser.telemetry.transports import (
    RejectedError,
    RetryableError,
    ServerError,
    TooLargeError,
    Transport,
)

# gRPC aborts the child of a fork that was made during a call, so a fork waits for the call.
_in_use = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_in_use.acquire, after_in_parent=_in_use.release, after_in_child=_in_use.release
    )


def connect(endpoint: Endpoint) -> Transport:
    with _in_use:
        exporter: Any = OTLPSpanExporter(endpoint.url)

    def send(payload: bytes) -> int:
        with _in_use:
            return export(exporter._client, payload, exporter._headers, exporter._timeout)

    def close() -> None:
        with _in_use:
            exporter.shutdown()

    return Transport(send, close)


def export(stub: Any, payload: bytes, metadata: Any, timeout: float) -> int:
    """One call, as `Transport.send` answers it."""
    request = ExportTraceServiceRequest.FromString(payload)
    try:
        reply = stub.Export(request, metadata=metadata, timeout=timeout)
    except grpc.RpcError as error:
        code = error.code()
        if code is grpc.StatusCode.INVALID_ARGUMENT:
            raise RejectedError(f"gRPC {code.name}") from None
        if code is grpc.StatusCode.RESOURCE_EXHAUSTED and "larger" in (error.details() or ""):
            raise TooLargeError(f"gRPC {code.name}") from None
        broke = code in (grpc.StatusCode.INTERNAL, grpc.StatusCode.UNKNOWN)
        raise (ServerError if broke else RetryableError)(f"gRPC {code.name}") from None
    return int(reply.partial_success.rejected_spans)
