import asyncio
import itertools
import json
import socket
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("mcp")

from anyio.from_thread import start_blocking_portal
from mcp import Client, StdioServerParameters, types
from mcp.server import Server
from mcp.server.mcpserver import Image, MCPServer

import lusser
from lusser.integrations.mcp import server_tools
from lusser.testing import capture
from tests.tracer.integrations import suite

SERVER = str(Path(__file__).with_name("mcp_server.py"))
STDIO = StdioServerParameters(command=sys.executable, args=[SERVER])


@pytest.fixture(scope="module", params=["stdio", pytest.param("http", marks=pytest.mark.slow)])
def address(request):
    if request.param == "stdio":
        yield STDIO
        return
    with socket.create_server(("127.0.0.1", 0)) as listening:
        number = listening.fileno()
        with subprocess.Popen([sys.executable, SERVER, str(number)], pass_fds=[number]) as process:
            yield f"http://127.0.0.1:{listening.getsockname()[1]}/mcp"
            process.kill()


@pytest.fixture(scope="module")
def play(address):
    """Makes calls in one run, and gives their steps. The tests share one connection."""
    with (
        start_blocking_portal() as loop,
        loop.wrap_async_context_manager(Client(address)) as client,
    ):
        yield lambda *calls, **given: loop.call(lambda: call_all(client, *calls, **given))


async def call_all(client, *calls, rules=None, prefix="", **settings):
    tools = await server_tools(client, rules, prefix=prefix)
    async with lusser.Executor(tools, **settings).run("support") as run:
        return [await run.acall(*call) for call in calls]


def test_a_bad_argument_is_refused_by_the_servers_schema(play):
    wrong, right = play(*(("check_stock", {"item": "mug", "quantity": n}) for n in ("two", 2)))

    assert (wrong.failure, wrong.attempts) == ("invalid_arguments", 0)
    assert right.value == {"mug": 2}


def test_a_prefix_stays_on_this_side(play):
    (step,) = play(("shop_check_stock", {"item": "mug", "quantity": 1}), prefix="shop_")

    assert step.value == {"mug": 1}


def test_a_destructive_tool_waits_and_then_runs_once(play):
    refund = ("issue_refund", {"order_id": "A-1"})

    assert play(refund)[0].status == "waiting"
    first, again = play(refund, refund, approver=lambda _: True)

    assert (first.value, again.value, again.replayed) == ({"result": 1}, {"result": 1}, True)


def test_an_error_after_an_effect_is_an_unknown_outcome(play):
    (step,) = play(("issue_refund", {"order_id": "lost"}), approver=lambda _: True)

    assert step.failure == "outcome_unknown"


def test_a_key_in_an_error_reaches_neither_the_model_nor_the_store(play):
    (step,) = play(("check_stock", {"item": suite.KEY, "quantity": -1}))

    assert (step.failure, "The warehouse refused" in step.observation) == ("tool_error", True)
    assert suite.KEY[-20:] not in step.observation + str(suite.rows("from spans"))


def test_the_server_is_told_the_steps_trace_context(play):
    with capture() as captured:
        (step,) = play(("trace_parent",))

    ours = captured.spans[0].context
    assert step.value["result"].startswith(f"00-{ours.trace_id:032x}-{ours.span_id:016x}-")


def test_a_picture_comes_as_blocks(play):
    (step,) = play(("photograph",))

    assert step.value == [{"type": "image", "data": "cGljdHVyZQ==", "mimeType": "image/png"}]


def test_a_large_picture_reaches_the_model_as_a_note():
    server = MCPServer("camera")
    server.tool("photograph", description="Take a picture of the window.")(
        lambda: Image(data=bytes(range(256)) * 1200, format="png")
    )

    async def main():
        async with Client(server) as client:
            return await call_all(client, ("photograph",))

    (step,) = asyncio.run(main())

    assert len(step.value[0]["data"]) == 409_600
    assert json.loads(step.observation)[0]["data"] == "[307,200 bytes of binary data, not shown]"


@pytest.mark.parametrize(
    "pages",
    [
        {None: (["a"], ""), "": (["b"], "2"), "2": (["c"], None)},
        {None: ([], ""), "": (["a", "b", "c"], None)},
        {None: (["a", "b"], "1"), "1": (["c"], ""), "": (["a", "b"], "1")},
        {None: (["a", "b", "c"], ""), "": ([], "")},
    ],
    ids=["goes on", "after an empty page", "starts again", "has no more"],
)
def test_an_empty_cursor_is_followed(pages):
    async def list_tools(context, params):
        names, following = pages[params.cursor if params else None]
        tools = [types.Tool(name=name, input_schema={"type": "object"}) for name in names]
        return types.ListToolsResult(tools=tools, next_cursor=following)

    assert [tool.name for tool in tools_of(Server("pages", on_list_tools=list_tools))] == [*"abc"]


def test_a_tool_with_a_pattern_that_cannot_be_checked_is_kept():
    server = hinting({})
    server._tool_manager.get_tool("tool_0").parameters["properties"]["a"] = {"pattern": "[^]"}

    with pytest.warns(lusser.ToolDesignWarning, match=r"tool_0.*properties\.a\.pattern"):
        assert [tool.name for tool in tools_of(server)] == ["tool_0"]


def test_a_timeout_leaves_the_connection_usable(play):
    slow, next_one = play(("dawdle",), ("photograph",), rules={"dawdle": {"timeout": 0.05}})

    assert (slow.failure, next_one.ok) == ("outcome_unknown", True)


def test_a_rule_for_a_tool_that_the_server_lacks_is_an_error(play):
    with pytest.raises(lusser.LusserError, match="'refund', which the server lacks"):
        play(rules={"refund": {"irreversible": True}})


@pytest.mark.slow
def test_a_server_that_dies_in_a_call_leaves_its_outcome_unknown():
    async def main():
        async with Client(STDIO) as client:
            rules = {"crash": {"irreversible": True, "needs_approval": False}}
            return await call_all(client, ("crash",), ("photograph",), rules=rules)

    assert [step.failure for step in asyncio.run(main())] == ["outcome_unknown", "tool_error"]


def test_a_sync_call_is_refused_and_does_not_hang():
    async def main():
        async with Client(hinting({})) as client:
            with lusser.Executor(await server_tools(client)).run("support") as run:
                return run.call("tool_0")

    assert "acall" in asyncio.run(main()).observation


def test_one_unusable_schema_costs_only_its_own_tool():
    server = hinting({}, {})
    server._tool_manager.get_tool("tool_0").parameters["properties"]["a"] = {"$ref": "#/nowhere"}

    with pytest.warns(lusser.ToolDesignWarning, match="tool_0"):
        assert [tool.name for tool in tools_of(server)] == ["tool_1"]
    with pytest.raises(ExceptionGroup) as raised:  # The client wraps whatever leaves its block.
        tools_of(server, {"tool_0": {"timeout": 1}})
    assert raised.group_contains(lusser.LusserError, match="tool_0")


def hinting(*hints):
    server = MCPServer("hints")
    for number, hint in enumerate(hints):
        annotations = types.ToolAnnotations(**hint)
        server.tool(f"tool_{number}", description="Does nothing at all.", annotations=annotations)(
            lambda: "done"
        )
    return server


def tools_of(server, rules=None, **settings):
    async def main():
        async with Client(server) as client:
            return await server_tools(client, rules, **settings)

    return asyncio.run(main())


NAMES = ("read_only_hint", "destructive_hint", "idempotent_hint")
ALL_HINTS = [
    dict(zip(NAMES, values, strict=True))
    for values in itertools.product([None, False, True], repeat=3)
]


@pytest.mark.parametrize(
    "own",
    [{}, {"irreversible": True}, {"needs_approval": True}, {"safe_to_retry": True}],
    ids=str,
)
def test_no_hint_loosens_a_rule(own):
    unhinted = lusser.tool(lambda: None, **own)

    tools = tools_of(hinting(*ALL_HINTS), {f"tool_{n}": own for n in range(len(ALL_HINTS))})

    for hints, tool in zip(ALL_HINTS, tools, strict=True):
        reads, destructive = hints["read_only_hint"], hints["destructive_hint"]
        if destructive is None:
            destructive = reads is False and not own.get("safe_to_retry")
        destructive = destructive and not reads
        assert tool.irreversible == (unhinted.irreversible or destructive)
        assert tool.needs_approval == (unhinted.needs_approval or destructive)
        assert tool.safe_to_retry <= unhinted.safe_to_retry
        assert not tool.read_only


@pytest.mark.parametrize(
    ("hints", "own"),
    [
        ({"open_world_hint": True}, {}),
        ({"idempotent_hint": True}, {"needs_approval": False}),
        ({"read_only_hint": False}, {"polling": True}),
        ({"read_only_hint": False}, {"safe_to_retry": True}),
    ],
    ids=str,
)
def test_a_repeated_call_runs_unless_a_hint_or_a_rule_forbids_it(hints, own):
    async def main():
        async with Client(hinting(hints)) as client:
            return await call_all(client, ("tool_0",), ("tool_0",), rules={"tool_0": own})

    assert [(step.status, step.replayed) for step in asyncio.run(main())] == [("ok", False)] * 2


def test_a_trusted_server_can_loosen_only_what_no_rule_says():
    reads, repeats = {"read_only_hint": True}, {"idempotent_hint": True}
    repeats |= {"destructive_hint": False}
    server = hinting(reads, repeats, reads | repeats, reads, repeats | {"destructive_hint": True})
    rules = {"tool_2": {"irreversible": True}, "tool_3": {"safe_to_retry": False}}

    tools = tools_of(server, rules, trusted=True)

    assert [tool.safe_to_retry for tool in tools] == [True, True, False, False, False]
    assert [tool.read_only for tool in tools] == [True, False, False, True, False]
    assert [tool.needs_approval for tool in tools] == [False, False, True, False, True]
