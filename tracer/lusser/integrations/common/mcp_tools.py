"""Reads an MCP server's tools, hints and results, for `server_tools` and for the proxy."""

from collections.abc import Awaitable, Callable
from typing import Any

from lusser.errors import UsageError
from lusser.integrations.common.extras import from_extra
from lusser.tools import Options

with from_extra("mcp"):
    import mcp_types as types  # the SDK's types alone, which load in a quarter of its time

_MOST_PAGES = 100


async def list_tools(
    get_page: Callable[[str | None], Awaitable[types.ListToolsResult]],
) -> list[types.Tool]:
    tools: dict[str, types.Tool] = {}
    cursor = None
    for _ in range(_MOST_PAGES):
        page, before = await get_page(cursor), len(tools)
        tools |= {tool.name: tool for tool in page.tools}
        # An empty cursor is a cursor. A server that means the end by it starts its list again.
        started_again = cursor == "" and page.tools and len(tools) == before
        stuck = page.next_cursor == cursor and len(tools) == before
        if (cursor := page.next_cursor) is None or started_again or stuck:
            return [*tools.values()]
    raise UsageError(f"The server lists more than {_MOST_PAGES} pages of tools. Check the server.")


def hinted_options(hints: types.ToolAnnotations | None, own: Options, trusted: bool) -> Options:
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


def result_text(result: types.CallToolResult) -> str:
    return "\n".join(block.text for block in result.content if block.type == "text")


def result_value(result: types.CallToolResult) -> Any:
    if result.structured_content is not None:
        return result.structured_content
    if all(block.type == "text" for block in result.content):
        return result_text(result)
    return [
        block.model_dump(mode="json", by_alias=True, exclude_none=True) for block in result.content
    ]
