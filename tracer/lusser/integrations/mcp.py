"""The Model Context Protocol: a server's tools, as tools for an `Executor`."""

import asyncio
import warnings
from typing import Any

from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from lusser.errors import ToolDesignWarning, ToolFailure, UsageError
from lusser.integrations.common.extras import from_extra
from lusser.integrations.common.guard import Rules, checked_rules, foreign_tool, reported_failure
from lusser.integrations.common.mcp_tools import (
    hinted_options,
    list_tools,
    result_text,
    result_value,
)
from lusser.tools import Options, Tool

with from_extra("mcp"):
    from mcp import Client, MCPError, types

__all__ = ["server_tools"]

_MEANT_FOR_THE_CALLER = (types.METHOD_NOT_FOUND, types.INVALID_PARAMS)


async def server_tools(
    client: Client, rules: Rules | None = None, *, trusted: bool = False, prefix: str = ""
) -> list[Tool]:
    """The tools of a connected client's server, for `run.acall` while the client is open.

    `rules` gives tools, by the server's names, the options of `lusser.tool`. The server's hints
    can only add to them, unless it is `trusted`. `prefix` goes before each name.

    A tool that writes is irreversible, unless its hints say that it is not destructive, or your
    rules call it `read_only`, `polling` or `safe_to_retry`. With `trusted`, a read-only tool is
    also `read_only` here, and a harmless read-only or idempotent tool is `safe_to_retry`.

    A step's value is the structured content, or else the text, or else the list of blocks. An error
    result is a `tool_error`. From a tool that must run only once it is `outcome_unknown`, because
    MCP does not say whether there was an effect. Each request carries the step's `traceparent` in
    `_meta`.
    """
    rules = checked_rules(rules)
    listed = await list_tools(lambda cursor: client.list_tools(cursor=cursor))
    if missing := sorted(rules.keys() - {tool.name for tool in listed}):
        raise UsageError(
            f"There are rules for {', '.join(map(repr, missing))}, which the server lacks. "
            "Correct the name, or remove its rules."
        )
    tools = []
    for tool in listed:
        options = hinted_options(tool.annotations, rules.get(tool.name, {}), trusted)
        try:
            tools.append(_tool(client, tool, prefix, options))
        except UsageError as error:  # The schema is unusable, and only the server can correct it.
            if tool.name in rules:
                raise
            warnings.warn(f"A tool is left out. {error}", ToolDesignWarning, stacklevel=2)
    return tools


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
            raise reported_failure(tool, result_text(result) or "The tool failed.")
        return result_value(result)

    name, description = prefix + listed.name, listed.description or ""
    tool = foreign_tool(name, description, listed.input_schema, call, options)
    return tool
