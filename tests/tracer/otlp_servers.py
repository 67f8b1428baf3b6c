"""OTLP receivers on loopback, built on the official protos, whose answers a test can set."""

import gzip
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)

from lusser.telemetry.spool import Spool


def spans_of(request):
    return [span for group in request.resource_spans for s in group.scope_spans for span in s.spans]


def spooled(home):
    payloads = []
    Spool(home).drain(payloads.extend)
    return ExportTraceServiceRequest.FromString(b"".join(payloads))


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.01)


@contextmanager
def http_receiver(tls=None):
    """`answer` maps a request's span names to a status; `names` has those that got 200."""
    seen = SimpleNamespace(names=[], headers=[], answer=lambda names: 200, rejected=0)
    seen.reply_headers, seen.times = {}, []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            if self.headers["Content-Encoding"] == "gzip":
                body = gzip.decompress(body)
            assert self.headers["Content-Type"] == "application/x-protobuf"
            names = [span.name for span in spans_of(ExportTraceServiceRequest.FromString(body))]
            status = seen.answer(names) if self.path == "/v1/traces" else 404
            seen.headers.append(self.headers)
            if status == 200:
                seen.names += names
            reply = ExportTraceServiceResponse(partial_success={"rejected_spans": seen.rejected})
            seen.times.append(time.time())
            self.send_response(status)
            for name, value in seen.reply_headers.items():
                self.send_header(name, value)
            self.end_headers()
            with suppress(ConnectionError):  # the sender has given up
                self.wfile.write(reply.SerializeToString())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        seen.url = f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield seen
        finally:
            server.shutdown()


@contextmanager
def grpc_receiver():
    """As `http_receiver`; `answer` gives a gRPC status code, or None to accept."""
    import grpc
    from opentelemetry.proto.collector.trace.v1 import trace_service_pb2_grpc as service

    seen = SimpleNamespace(names=[], headers=[], answer=lambda names: None, trailers=(), times=[])

    class Servicer(service.TraceServiceServicer):
        def Export(self, request, context):
            names = [span.name for span in spans_of(request)]
            code = seen.answer(names)
            seen.headers.append(dict(context.invocation_metadata()))
            seen.times.append(time.time())
            if code:
                context.set_trailing_metadata(seen.trailers)
                context.abort(code, "no")
            seen.names += names
            return ExportTraceServiceResponse()

    server = grpc.server(ThreadPoolExecutor(2))
    service.add_TraceServiceServicer_to_server(Servicer(), server)
    seen.url = f"http://127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()
    try:
        yield seen
    finally:
        server.stop(0)
