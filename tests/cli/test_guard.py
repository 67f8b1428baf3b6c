"""`lusser guard` as a process, between the official client and real servers."""

import asyncio
import json
import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import asynccontextmanager
from pathlib import Path

import pytest

pytest.importorskip("mcp")

from mcp import Client, MCPError, StdioServerParameters, types

import lusser
from lusser_cli.main import main
from lusser_collector import History

pytestmark = pytest.mark.slow
LUSSER = [sys.executable, "-m", "lusser_cli"]
SHOP = [sys.executable, str(Path(__file__).parents[1] / "tracer/integrations/mcp_server.py")]


def from_npm(name):
    return shutil.which(f"mcp-server-{name}") or pytest.skip(f"needs mcp-server-{name} on PATH")


def guard(*server, options=()):
    return [*LUSSER, "guard", *map(str, options), "--", *map(str, server)]


@asynccontextmanager
async def connect(command, **options):
    program, *arguments = map(str, command)
    server = StdioServerParameters(command=program, args=arguments, env=dict(os.environ))
    async with Client(server, **options) as client:
        yield client


async def answer_of(request):
    try:
        return await request
    except MCPError as error:
        return error.error


def until(condition):
    deadline = time.monotonic() + 120
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


def test_the_everything_server_answers_the_same():
    async def session(command):
        progress, methods = [], set()

        async def on_progress(*report):
            progress.append(report)

        async def on_message(message):
            methods.add(getattr(message, "method", None))

        async def sample(context, params):
            said = types.TextContent(text=f"Re: {params.messages[0].content.text}")
            return types.CreateMessageResult(role="assistant", content=said, model="parrot")

        async def elicit(context, params):
            return types.ElicitResult(action="accept", content={"name": "Ada"})

        callbacks = {"sampling_callback": sample, "elicitation_callback": elicit}
        async with connect(command, message_handler=on_message, **callbacks) as client:
            resources = await client.list_resources()
            prompt = types.PromptReference(name="completable-prompt")
            requests = [
                client.list_tools(),
                client.list_prompts(),
                client.list_resource_templates(),
                client.read_resource(resources.resources[0].uri),
                client.read_resource("demo://nothing"),
                client.get_prompt("args-prompt", {"city": "Oslo"}),
                client.complete(prompt, {"name": "department", "value": "E"}),
                client.call_tool("echo", {"message": "é 😀\n" * 50_000}),
                client.call_tool("get-sum", {"a": 1.5, "b": 2}),
                client.call_tool("get-tiny-image"),
                client.call_tool("get-structured-content", {"location": "Chicago"}),
                client.call_tool("get-annotated-message", {"messageType": "error"}),
                client.call_tool("trigger-sampling-request", {"prompt": "Hello"}),
                client.call_tool("trigger-elicitation-request"),
                client.call_tool(
                    "trigger-long-running-operation",
                    {"duration": 0.1, "steps": 2},
                    progress_callback=on_progress,
                ),
                # The data is inline, so nothing is fetched. The new resource changes the list.
                client.call_tool("gzip-file-as-resource", {"name": "a.gz", "data": "data:,hello"}),
                client.read_resource("demo://resource/session/a.gz"),
            ]
            answers = [await answer_of(request) for request in requests]
            return [client.server_info, client.instructions, resources, *answers], progress, methods

    server = [from_npm("everything"), "stdio"]
    direct, proxied = (asyncio.run(session(command)) for command in (server, guard(*server)))

    assert proxied == direct
    answers, progress, methods = direct
    assert sum(isinstance(it, types.ErrorData) or getattr(it, "is_error", 0) for it in answers) == 1
    assert len(progress) == 2 and "notifications/resources/list_changed" in methods
    [run] = History().sql("select agent, outcome, total_steps from runs").to_pylist()
    assert run == {"agent": "mcp/mcp-servers/everything", "outcome": "completed", "total_steps": 9}


def test_the_filesystem_server_answers_the_same_under_the_rules_written_for_it(tmp_path):
    folder, rules = tmp_path / "files", tmp_path / "rules.toml"
    folder.mkdir()
    (folder / "a.txt").write_text("é\n" * 1000)
    (folder / "b.png").write_bytes(bytes(range(256)) * 8000)
    server = [from_npm("filesystem"), str(folder)]
    assert main(["guard", "--write-rules", str(rules), "--", *server]) == 0
    assert "[tools.write_file]\nread_only = false\nirreversible = true" in rules.read_text()
    assert main(["guard", "--write-rules", str(rules), "--", *server]) == 2

    async def session(command):
        calls = [
            *(("create_directory", "new"), ("list_directory", "."), ("directory_tree", ".")),
            *(("read_text_file", "a.txt"), ("read_media_file", "b.png")),
            *(("read_text_file", "missing.txt"), ("read_text_file", "../rules.toml")),
        ]
        async with connect(command) as client:
            return await client.list_tools(), [
                await client.call_tool(name, {"path": str(folder / path)}) for name, path in calls
            ]

    direct = asyncio.run(session(server))

    assert asyncio.run(session(guard(*server, options=["--rules", rules]))) == direct
    assert [result.is_error for result in direct[1]] == [False] * 5 + [True] * 2


class Session(subprocess.Popen):
    """A client on plain pipes, which can kill its proxy."""

    def __init__(self, command):
        super().__init__(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        hello = {"protocolVersion": "2025-11-25", "capabilities": {}}
        self.send("initialize", hello | {"clientInfo": {"name": "editor", "version": "1"}}, id=0)
        assert "result" in self.response()
        self.send("notifications/initialized", {})

    def send(self, method, params, **id):
        message = {"jsonrpc": "2.0", "method": method, "params": params} | id
        print(json.dumps(message), file=self.stdin, flush=True)

    def response(self):
        return next(message for message in map(json.loads, self.stdout) if "id" in message)

    def text(self):
        return "\n".join(block["text"] for block in self.response()["result"]["content"])


def test_a_write_waits_is_approved_elsewhere_and_happens_once_though_the_proxy_is_killed(tmp_path):
    (file := tmp_path / "tally.txt").write_text("tally: ")
    edit = {"path": str(file), "edits": [{"oldText": "tally: ", "newText": "tally: I"}]}
    command = guard(from_npm("filesystem"), tmp_path, options=["--wait", 600])
    call = ("tools/call", {"name": "edit_file", "arguments": edit})

    with Session(command) as held:
        held.send(*call, id=1)
        [request] = until(lusser.Approvals().list)
        held.kill()
    assert file.read_text() == "tally: "

    with Session(command) as unheard:
        unheard.send(*call, id=1)
        subprocess.run([*LUSSER, "approve", request.id, "--by", "maria"], check=True)
        until(lambda: lusser.Approvals().get(request.id).state == "done")
        unheard.kill()

    with Session(command) as last:
        last.send(*call, id=1)
        told = last.text()

    assert "+tally: I" in told and "already made" in told
    assert (file.read_text(), last.returncode) == ("tally: I", 0)
    assert [entry.id for entry in lusser.Approvals().list(all=True)] == [request.id]


def test_the_manuals_rule_for_edits_asks_each_time_and_survives_an_error(tmp_path):
    (file := tmp_path / "tally.txt").write_text("tally: ")
    rules = tmp_path / "rules.toml"
    rules.write_text("[tools.edit_file]\nirreversible = false\nneeds_approval = true")
    command = guard(from_npm("filesystem"), tmp_path, options=["--rules", rules, "--wait", 600])
    errors = []

    with Session(command) as session:
        for id, old in enumerate(("absent", "tally: ", "tally: "), 1):
            edit = {"path": str(file), "edits": [{"oldText": old, "newText": "tally: I"}]}
            session.send("tools/call", {"name": "edit_file", "arguments": edit}, id=id)
            [request] = until(lusser.Approvals().list)
            lusser.Approvals().approve(request.id, by="maria")
            errors.append(session.response()["result"].get("isError", False))

    assert (errors, file.read_text()) == ([True, False, False], "tally: II")


def test_a_proxy_killed_during_the_call_does_not_make_it_again(tmp_path):
    rules, name = tmp_path / "rules.toml", "trigger-long-running-operation"
    rules.write_text(f"[tools.{name}]\nirreversible = true\nneeds_approval = false")
    command = guard(from_npm("everything"), "stdio", options=["--rules", rules])
    params = {"name": name, "arguments": {"duration": 100, "steps": 1000}}

    with Session(command) as killed:
        killed.send("tools/call", params | {"_meta": {"progressToken": 1}}, id=1)
        next(line for line in killed.stdout if "notifications/progress" in line)
        killed.kill()
    with Session(command) as again:
        again.send("tools/call", params, id=1)
        assert "outcome_unknown" in again.text()

    assert [entry.state for entry in lusser.Approvals().list(all=True)] == ["unknown"]


def test_a_server_on_http_is_reached_in_both_versions_of_mcp_until_it_dies(tmp_path):
    (rules := tmp_path / "rules.toml").write_text(
        "[tools.crash]\nirreversible = true\nneeds_approval = false"
    )

    async def session(url, mode, last):
        async with connect(guard(url, options=["--rules", rules]), mode=mode) as client:
            stock = await client.call_tool("check_stock", {"item": "mug", "quantity": 2})
            assert stock.structured_content == {"mug": 2}
            return client.protocol_version, (await client.call_tool(last)).content[-1]

    with socket.create_server(("127.0.0.1", 0)) as listening:
        url, number = f"http://127.0.0.1:{listening.getsockname()[1]}/mcp", listening.fileno()
        process = subprocess.Popen([*SHOP, str(number)], pass_fds=[number])
    with process:
        try:
            old, picture = asyncio.run(session(url, "legacy", "photograph"))
            with Session(guard(url)) as cut:
                cut.send("prompts/get", {"name": "half an emoji: \ud83d"}, id=1)
                assert "error" in cut.response()
            assert cut.returncode == 0
            new, crashed = asyncio.run(session(url, "auto", "crash"))
        finally:
            process.kill()

    assert (old, new, picture.type) == ("2025-11-25", "2026-07-28", "image")
    assert "outcome_unknown" in crashed.text


def test_a_server_that_fails_is_reported_and_never_sees_lussers_token():
    script = "import os, sys; sys.exit(4 if 'LUSSER_TOKEN' in os.environ else int(os.environ['N']))"
    environment = os.environ | {"LUSSER_TOKEN": "secret", "N": "3"}
    pipes = dict.fromkeys(("stdin", "stderr"), subprocess.PIPE)

    with subprocess.Popen(guard(sys.executable, "-c", script), env=environment, **pipes) as proxy:
        assert b"The server ended with status 3" in proxy.stderr.read()

    assert proxy.returncode == 2


@pytest.mark.parametrize(
    ("arguments", "told"),
    [
        (["--", "no-such-server"], "no program 'no-such-server'"),
        (["--rules", "missing.toml", "--", "cat"], "missing.toml"),
        (["--wait", "nan", "--", "cat"], "--wait"),
        (["--header", "A: b", "--", "cat"], "at a URL"),
        (["--header", "no colon", "--", "http://127.0.0.1/mcp"], "X-Key: value"),
        (["--header", "A: $NOT_SET", "--", "http://127.0.0.1/mcp"], "$NOT_SET, which is not set"),
        (["--", "http://127.0.0.1:port/mcp"], "URL is not valid"),
    ],
)
def test_bad_input_is_named(arguments, told, capsys):
    assert main(["guard", *arguments]) == 2
    assert told in capsys.readouterr().err
