"""OTLP over gRPC."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

import grpc
from google.rpc.error_details_pb2 import RetryInfo

from lusser_collector.common.records import Sender
from lusser_collector.errors import BadInput
from lusser_collector.server.collector import Collector
from lusser_collector.server.intake import Export
from lusser_collector.server.limits import ARRIVAL_SECONDS, Overloaded, compression_of
from lusser_collector.server.ports import authority
from lusser_collector.server.refusals import RETRY_SECONDS, Refusal, refuse
from lusser_collector.server.settings import Settings
from lusser_collector.server.tokens import SEND

_CODES = {code.value[0]: code for code in grpc.StatusCode}
_MESSAGES_ARRIVING = 8  # a message's size is not known until all of it is in memory


async def start_grpc(
    collector: Collector, settings: Settings, host: str, port: int
) -> grpc.aio.Server:
    arriving = asyncio.Semaphore(_MESSAGES_ARRIVING)
    services = {
        "trace.v1.TraceService": collector.intake.traces,
        "logs.v1.LogsService": collector.intake.logs,
        "metrics.v1.MetricsService": collector.intake.metrics,
    }
    server = grpc.aio.server(
        handlers=[
            grpc.method_handlers_generic_handler(
                f"opentelemetry.proto.collector.{name}",
                # A stream handler accepts unary calls too, and lets us check the token before
                # reading the message.
                {"Export": grpc.stream_unary_rpc_method_handler(_method(collector, it, arriving))},
            )
            for name, it in services.items()
        ],
        options=[
            ("grpc.max_receive_message_length", collector.budget.max_request_bytes),
            ("grpc.per_message_decompression", 0),  # we do it, within the budget
            ("grpc.http2.bdp_probe", 0),  # or each waiting call would buffer megabytes
            ("grpc.so_reuseport", 0),  # or two servers would share the port, and its spans
        ],
    )
    try:
        if settings.tls_cert and settings.tls_key:
            pair = settings.tls_key.read_bytes(), settings.tls_cert.read_bytes()
            server.add_secure_port(authority(host, port), grpc.ssl_server_credentials([pair]))
        else:
            server.add_insecure_port(authority(host, port))
    except RuntimeError:
        raise BadInput(f"gRPC cannot listen on port {port}. Choose another --grpc-port.") from None
    await server.start()
    return server


def _method(
    collector: Collector, export: Export, arriving: asyncio.Semaphore
) -> Callable[[Any, Any], Awaitable[bytes]]:
    async def accept(context: Any, sender: Sender) -> bytes:
        with collector.budget.hold() as charge:
            try:
                async with asyncio.timeout(ARRIVAL_SECONDS), arriving:
                    body = await context.read()
            except TimeoutError:
                raise Overloaded from None
            if not isinstance(body, bytes):
                raise BadInput("The call has no message. Send one OTLP request.")
            charge(len(body))
            answer = await collector.write(
                lambda plain: export(plain, False, sender), body, compression_of(body), charge
            )
        return answer.SerializeToString()

    async def answer(context: Any) -> bytes | Refusal:
        try:
            caller = collector.authenticator.authenticate(dict(context.invocation_metadata()), SEND)
            return await accept(context, caller.sender)
        except Exception as error:
            return refuse(error, collector.counters)

    async def method(messages: Any, context: Any) -> bytes:
        # Shielded, so that a caller who gives up does not free memory that is still in use.
        result = await asyncio.shield(answer(context))
        if isinstance(result, Refusal):
            await context.abort(_CODES[result.status.code], result.status.message, _trailer(result))
        assert isinstance(result, bytes)
        return result

    return method


def _trailer(refusal: Refusal) -> tuple[tuple[str, bytes], ...]:
    if refusal.http_status != 503:
        return ()
    retry = RetryInfo(retry_delay={"seconds": RETRY_SECONDS})
    refusal.status.details.add().Pack(retry)
    # Python's exporter reads the first, and other languages' the second.
    return (
        ("google.rpc.retryinfo-bin", retry.SerializeToString()),
        ("grpc-status-details-bin", refusal.status.SerializeToString()),
    )
