"""The Model Context Protocol: a server's tools, as tools for an `Executor`."""

import asyncio
import warnings
from typing import Any

from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from lusser.errors import ToolDesignWarning, ToolFailure, UsageError
from lusser.integrations.common.extras import from_extra
from lusser.integrations.common.guard import Rules, checked_rules, foreign_tool, reported_failure
from lusser.tools import Options, Tool

with from_extra("mcp"):
    from mcp import Client, MCPError, types

__all__ = ["server_tools"]

_MOST_PAGES = 100
_MEANT_FOR_THE_CALLER = (types.METHOD_NOT_FOUND, types.INVALID_PARAMS)


async def server_tools(
    client: Client, rules: Rules | None = None, *, trusted: bool = False, prefix: str = ""
) -> list[Tool]:
    """The tools of a connected client's server, for `run.acall` while the client is open.

    `rules` gives tools, by the server's names, the options of `lusser.tool`. The server's hints
    can only add to them, unless it is `trusted`. `prefix` goes before each name.
    """
    rules = checked_rules(rules)
    listed = await _list(client)
    if missing := sorted(rules.keys() - {tool.name for tool in listed}):
        raise UsageError(
            f"There are rules for {', '.join(map(repr, missing))}, which the server lacks. "
            "Correct the name, or remove its rules."
        )
    tools = []
    for tool in listed:
        options = _options(tool.annotations, rules.get(tool.name, {}), trusted)
        try:
            tools.append(_tool(client, tool, prefix, options))
        except UsageError as error:  # The schema is unusable, and only the server can correct it.
            if tool.name in rules:
                raise
            warnings.warn(f"A tool is left out. {error}", ToolDesignWarning, stacklevel=2)
    return tools


async def _list(client: Client) -> list[types.Tool]:
    tools: dict[str, types.Tool] = {}
    cursor = None
    for _ in range(_MOST_PAGES):
        page, before = await client.list_tools(cursor=cursor), len(tools)
        tools |= {tool.name: tool for tool in page.tools}
        # An empty cursor is a cursor. A server that means the end by it starts its list again.
        started_again = cursor == "" and page.tools and len(tools) == before
        stuck = page.next_cursor == cursor and len(tools) == before
        if (cursor := page.next_cursor) is None or started_again or stuck:
            return [*tools.values()]
    raise UsageError(f"The server lists more than {_MOST_PAGES} pages of tools. Check the server.")


def _options(hints: types.ToolAnnotations | None, own: Options, trusted: bool) -> Options:
    hinted = Options()
    hints = hints or types.ToolAnnotations()
    stated = hints.destructive_hint
    if hints.read_only_hint is False or (hints.read_only_hint is None and stated is not None):
        # As MCP specifies, a tool that writes is destructive unless its hints say otherwise.
        repeatable = own.get("read_only") or own.get("polling") or own.get("safe_to_retry")
        hinted["read_only"] = False
        hinted["irreversible"] = not repeatable if stated is None else stated
    elif trusted and hints.read_only_hint and not own.get("irreversible"):
        hinted["read_only"] = hinted["safe_to_retry"] = True
    if trusted and hints.idempotent_hint and not (hinted | own).get("irreversible"):
        hinted["safe_to_retry"] = True
    return hinted | own


def _tool(client: Client, listed: types.Tool, prefix: str, options: Options) -> Tool:
    loop = asyncio.get_running_loop()

    async def call(**arguments: Any) -> Any:
        if asyncio.get_running_loop() is not loop:  # It would wait for ever on the client's loop.
            raise ToolFailure("An MCP tool needs `await run.acall(...)`, on its client's loop.")
        context: Any = {}
        TraceContextTextMapPropagator().inject(context)
        try:
            result = await client.call_tool(listed.name, arguments, meta=context)
        except MCPError as error:
            if error.code == types.REQUEST_TIMEOUT:
                raise TimeoutError(error.message) from error
            if error.code in _MEANT_FOR_THE_CALLER:
                raise reported_failure(tool, error.message) from error
            raise
        if result.is_error:
            raise reported_failure(tool, _text(result) or "The tool failed.")
        return _value(result)

    name, description = prefix + listed.name, listed.description or ""
    tool = foreign_tool(name, description, listed.input_schema, call, options)
    return tool


def _text(result: types.CallToolResult) -> str:
    return "\n".join(block.text for block in result.content if block.type == "text")


def _value(result: types.CallToolResult) -> Any:
    if result.structured_content is not None:
        return result.structured_content
    if all(block.type == "text" for block in result.content):
        return _text(result)
    return [
        block.model_dump(mode="json", by_alias=True, exclude_none=True) for block in result.content
    ]
