"""A real collector on free ports, and one way to speak each transport to it."""

import gzip
import http.client
import json
import os
import queue
import re
import subprocess
import sys
import threading
import time
import zlib
from base64 import b64decode
from contextlib import contextmanager
from dataclasses import dataclass, field
from urllib.parse import urlsplit

import grpc
from google.protobuf.json_format import MessageToDict, ParseDict
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceResponse
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import (
    ExportMetricsServiceResponse,
)
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceResponse,
)

from lusser_collector.client.remote import Client
from lusser_collector.server.process import serve
from lusser_collector.server.settings import Settings

TRANSPORTS = ("protobuf", "json", "grpc")
LUSSER = (sys.executable, "-m", "lusser_cli")
FREE_PORTS = ("--port", "0", "--grpc-port", "0")

_SIGNALS = {
    "traces": ("trace.v1.TraceService", ExportTraceServiceResponse),
    "logs": ("logs.v1.LogsService", ExportLogsServiceResponse),
    "metrics": ("metrics.v1.MetricsService", ExportMetricsServiceResponse),
}
_HTTP_STATUSES = {
    "INVALID_ARGUMENT": 400,
    "UNAUTHENTICATED": 401,
    "PERMISSION_DENIED": 403,
    "RESOURCE_EXHAUSTED": 413,
    "INTERNAL": 500,
    "UNAVAILABLE": 503,
}


def as_otlp_json(message):
    """Protobuf's JSON has ids in base64, and OTLP's has them in hex."""
    text = json.dumps(MessageToDict(message, use_integers_for_enums=True))
    ids = r'("(?:traceId|spanId|parentSpanId)": )"([^"]*)"'
    return re.sub(ids, lambda m: f'{m[1]}"{b64decode(m[2]).hex()}"', text).encode()


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return result


@dataclass
class Answer:
    status: int  # for gRPC, the HTTP status that means the same
    response: object = None
    message: str = ""
    retry_after: int | None = None


@dataclass
class Running:
    home: object
    http_url: str
    grpc_url: str
    process: subprocess.Popen | None = None
    printed: list = field(default_factory=list)

    def owner(self):
        return Client.of_home(self.home)

    def rows(self, sql, params=None):
        return self.owner().query(sql, params).to_pylist()

    def value(self, sql, params=None):
        return self.owner().query(sql, params)[0][0].as_py()

    def counters(self):
        return self.owner().ask("/api/counters")

    def connection(self):
        return http.client.HTTPConnection(urlsplit(self.http_url).netloc, timeout=60)

    def http(self, path, body=None, headers=None, token=None):
        headers = {"Content-Type": "application/json"} | (headers or {})
        if token:
            headers["Authorization"] = f"Bearer {token}"
        connection = self.connection()
        try:
            connection.request("GET" if body is None else "POST", path, body, headers)
            response = connection.getresponse()
            return response.status, response.read(), response.headers
        finally:
            connection.close()

    def api(self, path, body=None, token=None, headers=None):
        encoded = None if body is None else json.dumps(body).encode()
        status, answer, _ = self.http(path, encoded, headers, token)
        return status, json.loads(answer)

    def send(self, transport, message, *, signal="traces", compression=None, token=None):
        """Send an OTLP request, or raw bytes in its place."""
        if not isinstance(message, bytes):
            message = as_otlp_json(message) if transport == "json" else message.SerializeToString()
        if transport == "grpc":
            return self._send_grpc(message, signal, compression, token)
        media_type = "application/json" if transport == "json" else "application/x-protobuf"
        headers = {"Content-Type": media_type}
        if compression:
            headers["Content-Encoding"] = compression
            message = {"gzip": gzip.compress, "deflate": zlib.compress}[compression](message)
        status, body, answered = self.http(f"/v1/{signal}", message, headers, token)
        assert answered["Content-Type"] == media_type
        kind = _SIGNALS[signal][1] if status == 200 else Status
        read = ParseDict(json.loads(body), kind()) if transport == "json" else kind.FromString(body)
        if status == 200:
            return Answer(200, read)
        delay = answered["Retry-After"]
        return Answer(status, message=read.message, retry_after=delay and int(delay))

    def _send_grpc(self, body, signal, compression, token):
        service, response = _SIGNALS[signal]
        target = urlsplit(self.grpc_url).netloc
        with grpc.insecure_channel(target, [("grpc.enable_http_proxy", 0)]) as channel:
            export = channel.unary_unary(f"/opentelemetry.proto.collector.{service}/Export")
            try:
                answer = export(
                    body,
                    timeout=60,
                    metadata=[("authorization", f"Bearer {token}")] if token else None,
                    compression=compression and grpc.Compression[compression.title()],
                )
            except grpc.RpcError as error:
                retry = dict(error.trailing_metadata()).get("google.rpc.retryinfo-bin")
                delay = retry and RetryInfo.FromString(retry).retry_delay.seconds
                return Answer(_HTTP_STATUSES[error.code().name], None, error.details(), delay)
        return Answer(200, response.FromString(answer))


@contextmanager
def in_thread(home, **settings):
    settings = {"port": 0, "grpc_port": 0, "dashboard": False} | settings
    stop, news = threading.Event(), queue.Queue()

    def run():
        try:
            serve(Settings(home=home, **settings), news.put, stop)
        except Exception as error:
            news.put(error)

    thread = threading.Thread(target=run)
    thread.start()
    try:
        serving = news.get(timeout=120)
        if isinstance(serving, Exception):
            raise serving
        yield Running(home, serving.http_url, serving.grpc_url)
    finally:
        stop.set()
        thread.join()
    assert news.empty(), news.get()


@contextmanager
def in_process(home, *options, environment=None):
    """`lusser serve` itself, once it has printed its addresses."""
    process = subprocess.Popen(
        [*LUSSER, "serve", *options],
        env={**os.environ, "LUSSER_HOME": str(home), **(environment or {})},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    with process:
        try:
            printed = []
            while "Ctrl-C" not in (line := process.stdout.readline()):
                assert line, f"it ended: {printed}"
                printed.append(line)
            said = dict(line.split()[:2] for line in printed)
            yield Running(home, said["OTLP/HTTP"], said["OTLP/gRPC"], process, printed)
        finally:
            process.kill()
