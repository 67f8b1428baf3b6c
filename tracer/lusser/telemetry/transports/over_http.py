"""OTLP over HTTP."""

import encodings.idna  # noqa: F401 (A socket would import it in the exporter's thread.)
import gzip
import zlib
from collections.abc import Callable
from contextlib import suppress

import requests
from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from requests.adapters import HTTPAdapter
from urllib3.exceptions import InvalidHeader
from urllib3.util import Retry

from lusser.telemetry.endpoints import Endpoint
from lusser.telemetry.transports import (
    RejectedError,
    RetryableError,
    ServerError,
    TooLargeError,
    Transport,
)

_COMPRESS: dict[str, Callable[[bytes], bytes]] = {"gzip": gzip.compress, "deflate": zlib.compress}


def connect(endpoint: Endpoint) -> Transport:
    """It uses no `Session`, which would follow redirects and replace the token from `.netrc`."""
    headers = {"content-type": "application/x-protobuf", "user-agent": "lusser", **endpoint.headers}
    if endpoint.compression:
        headers["content-encoding"] = endpoint.compression
    compress = _COMPRESS.get(endpoint.compression or "", bytes)
    cert, key = endpoint.cert_file, endpoint.key_file
    try:
        prepared = requests.Request("POST", endpoint.url, headers).prepare()
    except requests.RequestException as error:
        raise RetryableError(type(error).__name__) from None  # Its message may quote a credential.
    # The proxy and the trusted certificates that the environment names.
    options = requests.Session().merge_environment_settings(
        endpoint.url, {}, False, endpoint.ca_file or True, (cert, key) if cert and key else cert
    )
    if endpoint.is_loopback:
        options["proxies"] = {}
    adapter = HTTPAdapter()

    def send(request: bytes) -> int:
        post = prepared.copy()
        post.prepare_body(compress(request), None)
        try:
            return _read(adapter.send(post, timeout=endpoint.timeout, **options))
        except requests.RequestException as error:
            raise RetryableError(type(error).__name__) from None

    return Transport(send, adapter.close)


def _read(answer: requests.Response) -> int:
    status, body = answer.status_code, answer.content
    if status == 413:
        raise TooLargeError("HTTP 413")
    if status in (400, 422):
        raise RejectedError(f"HTTP {status}")
    if not 200 <= status < 300:
        kind = ServerError if status == 500 else RetryableError
        raise kind(f"HTTP {status}", _retry_after(answer.headers.get("retry-after", "0")))
    if answer.headers.get("content-type", "").startswith("text/html") and body:
        raise RetryableError("it answered with a web page")
    with suppress(DecodeError):
        return ExportTraceServiceResponse.FromString(body).partial_success.rejected_spans
    return 0


def _retry_after(header: str) -> float:
    """The header holds seconds or a date."""
    try:
        return Retry().parse_retry_after(header)
    except (InvalidHeader, ValueError, OverflowError):
        return 0
