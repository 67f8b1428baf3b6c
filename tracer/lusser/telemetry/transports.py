"""Sends requests that are already encoded, through OpenTelemetry's OTLP exporters.

An exporter brings the standard settings: headers, TLS, compression and timeout. But it takes only
live spans, retries on its own, and reports only success or failure, so each transport here gives
it the bytes and reads the answer itself.
"""

import gzip
import zlib
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import requests
from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)

from lusser.telemetry.endpoints import Endpoint

_COMPRESS: dict[str, Callable[[bytes], bytes]] = {"gzip": gzip.compress, "deflate": zlib.compress}


class NotTaken(Exception):
    """The same request may succeed later, if only once a token or an address is put right."""

    def __init__(self, reason: str, retry_after: float = 0) -> None:
        super().__init__(reason)
        self.retry_after = retry_after


class Refused(Exception):
    """This request will never succeed."""


class TooLarge(Refused):
    """Smaller requests may."""


class Transport(NamedTuple):
    send: Callable[[bytes], int]
    """Returns how many spans the endpoint rejected while it took the rest."""
    close: Callable[[], None]


def connect(endpoint: Endpoint) -> Transport:
    return _grpc(endpoint) if endpoint.grpc else _http(endpoint)


class _CapturingSession(requests.Session):
    """Notes the request that the exporter would make, and makes none."""

    options: dict[str, Any]

    def request(self, *_: Any, **options: Any) -> requests.Response:  # type: ignore[override]
        self.options = {
            "headers": {**self.headers, **(options.get("headers") or {})},
            "timeout": options.get("timeout"),
            "verify": options.get("verify", self.verify),
            "cert": options.get("cert", self.cert),
        }
        response = requests.Response()
        response.status_code = 200
        return response


def _http(endpoint: Endpoint) -> Transport:
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter

    with _CapturingSession() as captured:
        OTLPSpanExporter(endpoint.url, session=captured).export([])
    options = captured.options
    headers = {name.lower(): value for name, value in options.pop("headers").items()}
    if not endpoint.standard:
        headers = {name: headers[name] for name in ("content-type", "user-agent")}
    if endpoint.token:
        headers["authorization"] = f"Bearer {endpoint.token}"
    compress = _COMPRESS.get(headers.get("content-encoding", ""), bytes)
    session = requests.Session()

    def send(payload: bytes) -> int:
        try:
            answer = session.post(
                endpoint.url, compress(payload), headers=headers, allow_redirects=False, **options
            )
        except requests.RequestException as error:
            raise NotTaken(type(error).__name__) from None  # its message may quote a credential
        status = answer.status_code
        if status == 413:
            raise TooLarge("HTTP 413")
        if status in (400, 422):
            raise Refused(f"HTTP {status}")
        if not 200 <= status < 300:
            wait = answer.headers.get("retry-after", "")
            raise NotTaken(f"HTTP {status}", float(wait) if wait.isdecimal() else 0)
        if answer.headers.get("content-type", "").startswith("text/html") and answer.content:
            raise NotTaken("it answered with a web page")
        with suppress(DecodeError):
            reply = ExportTraceServiceResponse.FromString(answer.content)
            return reply.partial_success.rejected_spans
        return 0

    return Transport(send, session.close)


def _grpc(endpoint: Endpoint) -> Transport:
    import grpc
    from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter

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
