"""Getting spans to a target: in requests that it can take, and without losing one to a hiccup."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, cast

from lusser.telemetry.transports import RejectedError, RetryableError, TooLargeError, Transport
from lusser_collector import quick_json
from lusser_collector.access import protocol
from lusser_collector.access.hosts import is_loopback
from lusser_collector.encodings.otlp import to_protobuf
from lusser_collector.encodings.tagged import to_zipkin
from lusser_collector.export.targets import Target
from lusser_collector.records import Span

MAX_SPANS = 1000
MAX_BYTES = 3 * 2**20  # gRPC servers take 4 MiB unless told otherwise
TIMEOUT = 30.0

_FIRST_PAUSE = 0.25
_LONGEST_PAUSE = 15.0
_LONGEST_ASKED = 300.0

Pause = Callable[[str, float], None]  # given the reason and the seconds, it waits or it raises


@dataclass
class Delivery:
    target: Target
    pause: Pause
    sent: int = 0
    rejected: int = 0
    _transport: Transport | None = None

    def send(self, spans: Sequence[Span]) -> None:
        """Returns once the target has taken or rejected every one."""
        for start in range(0, len(spans), MAX_SPANS):
            self._send(spans[start : start + MAX_SPANS])

    def close(self) -> None:
        if transport := self._transport:
            self._transport = None
            transport.close()

    def _send(self, spans: Sequence[Span]) -> None:
        payload = self._encode(spans)
        rejected = None if len(payload) > MAX_BYTES and spans[1:] else self._insist(payload)
        if rejected is None and spans[1:]:  # in halves, so that one bad span costs no other
            self._send(spans[: len(spans) // 2])
            self._send(spans[len(spans) // 2 :])
            return
        rejected = 1 if rejected is None else min(max(rejected, 0), len(spans))
        self.sent, self.rejected = self.sent + len(spans) - rejected, self.rejected + rejected

    def _encode(self, spans: Sequence[Span]) -> bytes:
        return quick_json.dumps(to_zipkin(spans)) if self.target.is_zipkin else to_protobuf(spans)

    def _insist(self, payload: bytes) -> int | None:
        seconds = _FIRST_PAUSE
        while True:
            try:
                return self._try(payload)
            except RetryableError as failure:
                self.close()  # gRPC would otherwise sit out a backoff of its own
                self.pause(str(failure), max(seconds, min(failure.retry_after, _LONGEST_ASKED)))
                seconds = min(2 * seconds, _LONGEST_PAUSE)

    def _try(self, payload: bytes) -> int | None:
        """How many spans the target rejected; None if it refused the request as a whole."""
        try:
            self._transport = self._transport or _connect(self.target)
            return self._transport.send(payload)
        except OSError as error:
            raise RetryableError("a TLS file cannot be read") from error
        except TooLargeError:
            return None
        except RejectedError:
            assert self._transport
        try:
            self._transport.send(self._encode([]))
        except RejectedError as refusal:  # so the spans are not at fault: a wrong port does this
            raise RetryableError(f"{refusal} for any request") from None
        return None


def _connect(target: Target) -> Transport:
    return _over_grpc(target) if target.is_grpc else _over_http(target)


def _over_http(target: Target) -> Transport:
    from lusser.telemetry.transports.over_http import posting_to

    files = {name: str(path) for name, path in target.files.items()}
    media_type = protocol.JSON if target.is_zipkin else protocol.PROTOBUF
    return posting_to(
        target.label,
        target.headers | {"content-type": media_type},
        params=target.query,
        verify=files.get("tls.ca", True),
        cert=(files["tls.cert"], files["tls.key"]) if "tls.cert" in files else None,
        proxies={"no_proxy": target.host} if is_loopback(target.host) else None,
        timeout=TIMEOUT,
    )


def _over_grpc(target: Target) -> Transport:
    import grpc
    from opentelemetry.proto.collector.trace.v1.trace_service_pb2_grpc import TraceServiceStub

    from lusser.telemetry.transports.over_grpc import export

    address = f"[{target.host}]" if ":" in target.host else target.host
    address += f":{target.port}"
    options = [
        ("grpc.enable_http_proxy", int(not is_loopback(target.host))),
        ("grpc.use_local_subchannel_pool", 1),  # a new channel does not inherit the old's backoff
    ]
    if target.scheme == "grpcs":
        pem = {name: path.read_bytes() for name, path in target.files.items()}
        trust = grpc.ssl_channel_credentials(*map(pem.get, ("tls.ca", "tls.key", "tls.cert")))
        channel = grpc.secure_channel(address, trust, options)
    else:
        channel = grpc.insecure_channel(address, options)
    stub, metadata = cast(Any, TraceServiceStub)(channel), tuple(target.headers.items())
    return Transport(lambda payload: export(stub, payload, metadata, TIMEOUT), channel.close)
