"""The proxy before a server on HTTP that a call does not reach."""

import asyncio
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

pytest.importorskip("mcp")

import lusser
from lusser.integrations.mcp_proxy.http import http_server
from lusser.integrations.mcp_proxy.proxy import Proxy
from tests.tracer.integrations.proxy.harness import (
    TOOLS,
    UNASKED,
    Client,
    asynchronous,
    rules_of,
)


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.send_response(self.server.status if request["method"] == "tools/call" else 200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        answer = {"jsonrpc": "2.0", "id": request["id"], "result": {"tools": TOOLS}}
        self.wfile.write(json.dumps(answer).encode())


@pytest.fixture
def server():
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize(
    ("status", "state", "told"),
    [
        (None, "failed", "cannot be reached"),
        (401, "failed", "--header"),
        (502, "unknown", "outcome_unknown"),
    ],
)
@asynchronous
async def test_the_outcome_is_known_only_if_the_server_cannot_have_acted(
    server, status, state, told
):
    server.status = status
    async with http_server(f"http://127.0.0.1:{server.server_port}", {}) as transport:
        proxy = Proxy(client := Client(), transport, "shop", rules_of(UNASKED), 0)
        serving = asyncio.create_task(proxy.serve())
        await client.call("no_such_tool")  # which makes the proxy list the tools
        if status is None:
            server.shutdown()
            server.server_close()
        answer = await client.call("refund")
        proxy.stop()
        await serving

    assert told in json.dumps(answer)
    assert [call.state for call in lusser.Approvals().list(all=True)] == [state]
