"""OTLP/HTTP with protobuf."""

import gzip
import zlib
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import requests
from google.protobuf.message import DecodeError
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from lusser.telemetry.endpoints import Endpoint
from lusser.telemetry.transports import (
    RejectedError,
    RetryableError,
    ServerError,
    TooLargeError,
    Transport,
)

_COMPRESS: dict[str, Callable[[bytes], bytes]] = {"gzip": gzip.compress, "deflate": zlib.compress}


class _CapturingSession(requests.Session):
    """Notes the request that the exporter would make, and makes none."""

    noted: dict[str, Any]

    def request(self, *_: Any, **options: Any) -> requests.Response:
        self.noted = {
            "headers": {**self.headers, **(options.get("headers") or {})},
            "timeout": options.get("timeout"),
            "verify": options.get("verify", self.verify),
            "cert": options.get("cert", self.cert),
        }
        response = requests.Response()
        response.status_code = 200
        return response


def connect(endpoint: Endpoint) -> Transport:
    with _CapturingSession() as captured:
        OTLPSpanExporter(endpoint.url, session=captured).export([])
    options = captured.noted
    headers = {name.lower(): value for name, value in options.pop("headers").items()}
    if not endpoint.standard:
        headers = {name: headers[name] for name in ("content-type", "user-agent")}
    if endpoint.token:
        headers["authorization"] = f"Bearer {endpoint.token}"
    return posting_to(endpoint.url, headers, **options)


def posting_to(url: str, headers: dict[str, str], **options: Any) -> Transport:
    """Header names are in lower case, and the options are those of `requests.post`."""
    compress = _COMPRESS.get(headers.get("content-encoding", ""), bytes)
    session = requests.Session()

    def send(payload: bytes) -> int:
        try:
            answer = session.post(
                url, compress(payload), headers=headers, allow_redirects=False, **options
            )
        except requests.RequestException as error:
            raise RetryableError(
                type(error).__name__
            ) from None  # its message may quote a credential
        status = answer.status_code
        if status == 413:
            raise TooLargeError("HTTP 413")
        if status in (400, 422):
            raise RejectedError(f"HTTP {status}")
        if not 200 <= status < 300:
            wait = answer.headers.get("retry-after", "")
            kind = ServerError if status == 500 else RetryableError
            raise kind(f"HTTP {status}", float(wait) if wait.isdecimal() else 0)
        if answer.headers.get("content-type", "").startswith("text/html") and answer.content:
            raise RetryableError("it answered with a web page")
        with suppress(DecodeError):
            reply = ExportTraceServiceResponse.FromString(answer.content)
            return reply.partial_success.rejected_spans
        return 0

    return Transport(send, session.close)
