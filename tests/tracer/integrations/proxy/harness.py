"""The proxy in this process, between a scripted client and a scripted server."""

import asyncio
import functools
import itertools
import json
import tempfile
from contextlib import asynccontextmanager
from pathlib import Path

import pytest

pytest.importorskip("mcp_types")

import lusser
from lusser.integrations.mcp_proxy.proxy import Proxy
from lusser.integrations.mcp_proxy.rules import read_rules

ORDER = {"type": "object", "properties": {"order": {"type": "string"}, "pin": {"type": "string"}}}
TOOLS = [
    {"name": "look_up", "inputSchema": ORDER},
    {"name": "refund", "inputSchema": ORDER, "annotations": {"destructiveHint": True}},
]
UNASKED = "[tools.refund]\nneeds_approval = false"


def asynchronous(test):
    @functools.wraps(test)
    def run(*args, **kwargs):
        asyncio.run(asyncio.wait_for(test(*args, **kwargs), 120))

    return run


def rules_of(text, encoding="utf-8"):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "rules.toml")
        path.write_bytes(text.encode(encoding))
        return read_rules(path)


def text_result(text):
    return {"content": [{"type": "text", "text": text}]}


def text_of(response):
    return "\n".join(block["text"] for block in response["result"]["content"])


def failure_of(response):
    assert response["result"]["isError"]
    return json.loads(response["result"]["content"][-1]["text"].splitlines()[0])["error"]


def traced(number):
    return {"_meta": {"traceparent": f"00-{number:032x}-{number:016x}-01"}}


async def until(condition):
    while not (found := condition()):
        await asyncio.sleep(0.005)
    return found


async def request_for_approval():
    (request,) = await until(lusser.Approvals().list)
    return request


class Server:
    """Answers each tool call with the next of `script`, where None is silence, or else a count."""

    def __init__(self, *script):
        self.tools, self.script, self.received = [*TOOLS], [*script], []

    @property
    def calls(self):
        return [message for message in self.received if message.get("method") == "tools/call"]

    def send(self, message):
        self.received.append(message)
        answer = None
        if message.get("method") == "tools/list":
            answer = {"result": {"tools": self.tools}}
        elif message.get("method") == "tools/call":
            usual = {"result": text_result(f"call {len(self.calls)}")}
            answer = self.script.pop(0) if self.script else usual
        if answer:
            self.say(answer | {"id": message["id"]})

    def say(self, message):
        self.lines.put_nowait(json.dumps({"jsonrpc": "2.0"} | message).encode() + b"\n")

    async def receive(self):
        return await self.lines.get()


class Client:
    def __init__(self):
        self.lines, self.received, self._ids = asyncio.Queue(), [], itertools.count(1)

    async def receive(self):
        return await self.lines.get()

    def write(self, line):
        self.received.append(line)

    @property
    def messages(self):
        return [*map(json.loads, self.received)]

    def say(self, message):
        self.lines.put_nowait(json.dumps({"jsonrpc": "2.0"} | message).encode())

    def begin(self, name, order="A-1", **more):
        params = {"name": name, "arguments": {"order": order}, **more}
        self.say({"id": (id := next(self._ids)), "method": "tools/call", "params": params})
        return id

    async def response(self, id):
        (found,) = await until(lambda: [it for it in self.messages if it.get("id", "") == id])
        return found

    async def call(self, *args, **more):
        return await self.response(self.begin(*args, **more))

    async def list_tools(self):
        self.say({"id": (id := next(self._ids)), "method": "tools/list"})
        return await self.response(id)


@asynccontextmanager
async def guarded(server, rules="", wait=0, server_id="shop"):
    client, server.lines = Client(), asyncio.Queue()
    proxy = Proxy(client, server, server_id, rules_of(rules), wait)
    client.serving = asyncio.create_task(proxy.serve())
    try:
        yield client
    finally:
        proxy.stop()
        await client.serving
