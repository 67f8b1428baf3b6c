"""OTLP over gRPC."""

from contextlib import suppress
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import grpc
from google.protobuf.message import DecodeError
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from lusser.telemetry.endpoints import Endpoint
from lusser.telemetry.transports import (
    RejectedError,
    RetryableError,
    ServerError,
    TooLargeError,
    Transport,
)
from lusser.util import forks

_METHOD = "/opentelemetry.proto.collector.trace.v1.TraceService/Export"
_COMPRESSION = {"gzip": grpc.Compression.Gzip, "deflate": grpc.Compression.Deflate}
# How gRPC's libraries and Lusser's collector word it. A quota has the same status code.
_ABOUT_SIZE = ("larger", "too large", "exceeds max", "decompressed")


def connect(endpoint: Endpoint) -> Transport:
    with forks.calling_grpc:
        channel = _open_channel(endpoint)
    export: Any = channel.unary_unary(_METHOD, None, ExportTraceServiceResponse.FromString)
    metadata = tuple(endpoint.headers.items())

    def send(request: bytes) -> int:
        try:
            with forks.calling_grpc:
                reply = export(request, metadata=metadata, timeout=endpoint.timeout)
        except grpc.RpcError as error:
            raise _classify(error) from None
        return int(reply.partial_success.rejected_spans)

    def close() -> None:
        with forks.calling_grpc:
            channel.close()

    return Transport(send, close)


def _open_channel(endpoint: Endpoint) -> grpc.Channel:
    url = urlsplit(endpoint.url)
    address = url.netloc or url.path.removeprefix("/")
    compression = _COMPRESSION.get(endpoint.compression or "")
    options = [
        ("grpc.enable_http_proxy", int(not endpoint.is_loopback)),
        ("grpc.use_local_subchannel_pool", 1),  # or a new channel would inherit the last's backoff
    ]
    if url.scheme != "https":
        return grpc.insecure_channel(address, options, compression)
    return grpc.secure_channel(address, _credentials(endpoint), options, compression)


def _credentials(endpoint: Endpoint) -> Any:
    if name := endpoint.credential_provider:
        return entry_points(group="opentelemetry_otlp_credential_provider")[name].load()()
    files = endpoint.ca_file, endpoint.key_file, endpoint.cert_file
    return grpc.ssl_channel_credentials(*(Path(f).read_bytes() if f else None for f in files))


def _classify(error: grpc.RpcError) -> Exception:
    code, wait = error.code(), _retry_delay(error)
    reason, details = f"gRPC {code.name}", error.details() or ""
    if code is grpc.StatusCode.INVALID_ARGUMENT:
        return RejectedError(reason)
    about_size = wait is None and any(words in details for words in _ABOUT_SIZE)
    if code is grpc.StatusCode.RESOURCE_EXHAUSTED and about_size:
        return TooLargeError(reason)
    failed = code in (grpc.StatusCode.INTERNAL, grpc.StatusCode.UNKNOWN)
    return (ServerError if failed else RetryableError)(reason, wait or 0)


def _retry_delay(error: Any) -> float | None:
    """Seconds from `RetryInfo`, which servers put in the status's details or in a trailer."""
    trailers = dict(error.trailing_metadata() or ())
    with suppress(DecodeError):
        info = RetryInfo.FromString(trailers.get("google.rpc.retryinfo-bin", b""))
        for detail in Status.FromString(trailers.get("grpc-status-details-bin", b"")).details:
            detail.Unpack(info)  # It leaves `info` as it is if the detail has another type.
        if info.HasField("retry_delay"):
            return float(info.retry_delay.seconds + info.retry_delay.nanos / 1e9)
    return None
