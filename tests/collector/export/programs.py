"""Starting other programs on loopback."""

import os
import shutil
import socket
import subprocess
from contextlib import ExitStack, contextmanager, suppress

import pytest
import requests

from tests.collector.server.harness import wait_until

JAEGER_PORTS = (
    *("admin.http", "collector.grpc-server", "collector.http-server", "collector.zipkin"),
    *("http-server", "query.grpc-server", "query.http-server"),
)
JAEGER_UDP_PORTS = ("jaeger-binary", "jaeger-compact", "zipkin-compact")


def program(name):
    return shutil.which(name) or pytest.skip(f"needs {name} on PATH")


def addresses(names, kind=socket.SOCK_STREAM):
    with ExitStack() as stack:
        sockets = {name: stack.enter_context(socket.socket(type=kind)) for name in names}
        for each in sockets.values():
            each.bind(("127.0.0.1", 0))
        return {name: f"127.0.0.1:{each.getsockname()[1]}" for name, each in sockets.items()}


@contextmanager
def running(command, ready_url, **environment):
    with subprocess.Popen(command, env=os.environ | environment) as process:

        def is_ready():
            assert process.poll() is None
            with suppress(requests.ConnectionError):
                return requests.get(ready_url, timeout=30).ok

        try:
            wait_until(is_ready)
            yield
        finally:
            process.kill()


def data(url, **params):
    answer = requests.get(url, params, timeout=30)
    assert answer.ok, answer.text
    return answer.json()["data"]


@contextmanager
def real_jaeger():
    """The addresses of its Zipkin receiver and its query API."""
    at = addresses(JAEGER_PORTS)
    command = [
        program("jaeger-all-in-one"),
        f"--reporter.grpc.host-port={at['collector.grpc-server']}",
        "--collector.queue-size=100000",
        *(f"--{name}.host-port={address}" for name, address in at.items()),
        *(
            f"--processor.{name}.server-host-port={address}"
            for name, address in addresses(JAEGER_UDP_PORTS, socket.SOCK_DGRAM).items()
        ),
    ]
    query = f"http://{at['query.http-server']}"
    with running(command, f"{query}/api/services", JAEGER_DISABLED="true"):
        yield f"http://{at['collector.zipkin']}/api/v2/spans", query
