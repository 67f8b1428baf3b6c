"""MCP on standard input and output: one message a line.

The SDK's own stdio transports are not used, as importing them takes over a second.
"""

import asyncio
import json
import os
import shutil
import sys
import threading
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress

from lusser.errors import LusserError, UsageError
from lusser.integrations.mcp_proxy.connection import Message, Transport

# With these, a server or a tool that prints its environment could approve its own calls.
_SECRETS = ("LUSSER_TOKEN", "LUSSER_LEDGER", "LUSSER_FINGERPRINT_KEY")
_EXIT_SECONDS = 2.0


def to_line(message: Message) -> bytes:
    return json.dumps(message, separators=(",", ":")).encode() + b"\n"


class ServerProcess:
    def __init__(self, process: asyncio.subprocess.Process) -> None:
        assert process.stdin and process.stdout
        self._input, self._output = process.stdin, process.stdout

    def send(self, message: Message) -> None:
        if not self._input.is_closing():
            self._input.write(to_line(message))

    async def receive(self) -> bytes:
        return await self._output.readline()

    def close(self) -> None:
        self._input.close()


@asynccontextmanager
async def server_process(command: Sequence[str]) -> AsyncIterator[Transport]:
    """Start a server. It writes its log to the proxy's standard error."""
    if not (program := shutil.which(command[0])):
        raise UsageError(f"There is no program {command[0]!r}. Give the server's whole path.")
    process = await asyncio.create_subprocess_exec(
        program,
        *command[1:],
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        env={name: value for name, value in os.environ.items() if name not in _SECRETS},
        limit=sys.maxsize // 2,
    )
    server = ServerProcess(process)
    try:
        yield server
    finally:
        by_itself = await _stop(process, server)
    if by_itself and process.returncode:
        raise LusserError(f"The server ended with status {process.returncode}. See its log above.")


async def _stop(process: asyncio.subprocess.Process, server: ServerProcess) -> bool:
    """As MCP specifies, with growing force. Says whether the server needed no signal."""
    for stop in (server.close, process.terminate, process.kill):
        with suppress(ProcessLookupError):
            stop()
        with suppress(TimeoutError):
            await asyncio.wait_for(process.wait(), _EXIT_SECONDS)
            return stop == server.close
    return False


class ClientPipes:
    """The proxy's own standard input and output."""

    def __init__(self) -> None:
        self._lines: asyncio.Queue[bytes] = asyncio.Queue()
        loop = asyncio.get_running_loop()
        # A thread, as an event loop cannot wait for a file, or for a pipe on Windows.
        threading.Thread(target=self._read, args=[loop], name="lusser", daemon=True).start()

    async def receive(self) -> bytes:
        return await self._lines.get()

    def write(self, line: bytes) -> None:
        rest = memoryview(line)
        try:
            while rest:
                rest = rest[os.write(1, rest) :]
        except ConnectionError:  # The client has gone.
            self._lines.put_nowait(b"")

    def _read(self, loop: asyncio.AbstractEventLoop) -> None:
        with suppress(RuntimeError):  # The loop has closed.
            # Not `sys.stdin`, whose lock Python needs when it exits.
            with suppress(OSError), open(0, "rb", closefd=False) as lines:
                for line in lines:
                    loop.call_soon_threadsafe(self._lines.put_nowait, line)
            loop.call_soon_threadsafe(self._lines.put_nowait, b"")
