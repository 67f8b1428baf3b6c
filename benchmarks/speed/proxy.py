"""What `lusser guard` adds to a call and to the start, beside the same server without it."""

import json
import os
import socket
import statistics
import subprocess
import sys
from pathlib import Path
from typing import Any
from uuid import uuid4

from benchmarks.speed.results import Bench, report, seconds, typical

CALLS = 500
STARTS = 7
GUARD = [sys.executable, "-m", "lusser_cli", "guard"]
# It does no work, so that its own time hides none of the proxy's.
SERVER = """
import json, sys
tools = [{"name": name, "inputSchema": {"type": "object"}} for name in ("read", "load", "write")]
for request in map(json.loads, sys.stdin):
    times = 4000 if request["params"].get("name") == "load" else 40
    said = {"content": [{"type": "text", "text": "Order A-1001 has shipped." * times}]}
    result = said if request["method"] == "tools/call" else {"tools": tools}
    print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
"""


class Session(subprocess.Popen[str]):
    def __init__(self, command: list[str], home: Path) -> None:
        environment = os.environ | {"LUSSER_HOME": str(home)}
        pipe = subprocess.PIPE
        super().__init__(command, stdin=pipe, stdout=pipe, text=True, env=environment)

    def ask(self, method: str, params: dict[str, Any]) -> dict[str, Any]:
        request = {"jsonrpc": "2.0", "id": uuid4().hex, "method": method, "params": params}
        print(json.dumps(request), file=self.stdin, flush=True)
        return json.loads(self.stdout.readline())

    def call(self, tool: str, traced: bool) -> None:
        meta = {"traceparent": f"00-{uuid4().hex}-{uuid4().hex[:16]}-01"} if traced else {}
        params = {"name": tool, "arguments": {"order": uuid4().hex}, "_meta": meta}
        if (result := self.ask("tools/call", params)["result"]).get("isError"):
            raise AssertionError(result)


def proxy_cost(bench: Bench) -> None:
    home, rules = bench.folder / "proxy", bench.folder / "rules.toml"
    rules.write_text("[tools.write]\nirreversible = true\nneeds_approval = false")
    direct = [sys.executable, "-c", SERVER]
    guarded = [*GUARD, "--rules", str(rules), "--", *direct]

    def start(command: list[str]) -> float:
        """From starting the process to the list of tools."""
        sessions = []

        def begin() -> None:
            sessions.append(Session(command, home))
            sessions[0].ask("initialize", {})
            sessions[0].ask("tools/list", {})

        taken = seconds(begin)
        sessions[0].communicate()
        return taken

    def call(command: list[str], tool: str, traced: bool) -> float:
        with Session(command, home) as session:
            return typical(lambda: session.call(tool, traced), CALLS)

    for measure, *how in (
        ("a call with a result of 1 kB", "read", False),
        ("a call with a result of 100 kB", "load", False),
        ("a call that begins a trace", "read", True),
        ("an irreversible call", "write", False),
    ):
        added = (call(guarded, *how) - call(direct, *how)) * 1000
        report(f"`lusser guard` adds to {measure}", f"{added:.1f} ms", "under 5 ms", added < 5)

    added = statistics.median(start(guarded) - start(direct) for _ in range(STARTS))
    report("`lusser guard` adds to the start", f"{added:.2f} s", "under 1 s", added < 1)
    with socket.socket() as closed:  # It refuses each request at once, so the time is all ours.
        closed.bind(("127.0.0.1", 0))
        command = [*GUARD, "--", f"http://127.0.0.1:{closed.getsockname()[1]}/mcp"]
        added = statistics.median(start(command) for _ in range(STARTS))
    report("The same, for a server on HTTP", f"{added:.2f} s", "under 1 s", added < 1)
