"""A real MCP server: on stdio, or over HTTP on the listening socket whose number it is given."""

import asyncio
import os
import socket
import sys

import uvicorn
from mcp.server.mcpserver import Context, Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations

server, refunds = MCPServer("shop", log_level="CRITICAL"), []


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def check_stock(item: str, quantity: int) -> dict[str, int]:
    """Say whether so many of an item are in stock."""
    if quantity < 0:
        raise ToolError(f"The warehouse refused {item}")
    return {item: quantity}


@server.tool(annotations=ToolAnnotations(destructive_hint=True))
def issue_refund(order_id: str) -> int:
    """Pay money back for one order, and count the payments."""
    refunds.append(order_id)
    if order_id == "lost":
        raise ToolError("The bank did not answer.")
    return refunds.count(order_id)


@server.tool()
def trace_parent(context: Context) -> str:
    """Tell the trace context that came with this request."""
    return context.request_context.meta["traceparent"]


@server.tool()
def photograph() -> Image:
    """Take a picture of the front window."""
    return Image(data=b"picture", format="png")


@server.tool()
async def dawdle() -> str:
    """Take much longer than anyone will wait."""
    await asyncio.sleep(60)
    return "late"


@server.tool()
def crash() -> str:
    """End the process without giving an answer."""
    os._exit(1)


if __name__ == "__main__" and sys.argv[1:]:
    http = uvicorn.Server(uvicorn.Config(server.streamable_http_app(), log_level="critical"))
    http.run([socket.socket(fileno=int(sys.argv[1]))])
elif __name__ == "__main__":
    server.run()
