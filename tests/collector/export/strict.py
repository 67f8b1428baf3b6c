"""OTLP receivers on the official protos, which refuse whatever the protocol does not allow."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import grpc
from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest


def checked(body):
    """The request's spans."""
    request = ExportTraceServiceRequest.FromString(body)  # which also refuses invalid UTF-8
    size = request.ByteSize()
    request.DiscardUnknownFields()
    assert request.ByteSize() == size, "unknown field"
    spans = []
    for group in request.resource_spans:
        assert "service.name" in keys(group.resource), "service"
        spans += [span for scope in group.scope_spans for span in scope.spans]
    for span in spans:
        for holder in (span, *span.links):
            assert (len(holder.trace_id), len(holder.span_id)) == (16, 8), "ids"
            assert any(holder.trace_id) and any(holder.span_id), "ids"
        assert len(span.parent_span_id) in (0, 8), "ids"
        assert 0 < span.start_time_unix_nano <= span.end_time_unix_nano, "times"
        assert span.kind in range(6) and span.status.code in range(3), "enums"
        for holder in (span, *span.events, *span.links):
            keys(holder)
    return spans


def keys(holder):
    found = [pair.key for pair in holder.attributes]
    assert all(found) and len(set(found)) == len(found), "attribute keys"
    return found


@contextmanager
def over_http():
    spans = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            try:
                assert self.path == "/v1/traces"
                assert self.headers["Content-Type"] == "application/x-protobuf"
                spans.extend(checked(body))
                self.send_response(200)
            except (AssertionError, DecodeError):
                self.send_response(400)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", spans
        finally:
            server.shutdown()


@contextmanager
def over_grpc():
    spans = []

    def export(body, context):
        try:
            spans.extend(checked(body))
        except (AssertionError, DecodeError) as fault:
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, str(fault))
        return b""

    service = grpc.method_handlers_generic_handler(
        "opentelemetry.proto.collector.trace.v1.TraceService",
        {"Export": grpc.unary_unary_rpc_method_handler(export)},
    )
    server = grpc.server(ThreadPoolExecutor(1), [service])
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    try:
        yield f"grpc://127.0.0.1:{port}", spans
    finally:
        server.stop(0)
