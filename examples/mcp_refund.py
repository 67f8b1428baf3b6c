"""An MCP server's tools in Lusser's own loop. The file starts itself as the server.

It needs OPENAI_API_KEY, and OPENAI_BASE_URL for any other compatible server.
"""

import asyncio
import sys

from mcp import Client, StdioServerParameters
from mcp.server.mcpserver import MCPServer
from mcp.types import ToolAnnotations
from openai import AsyncOpenAI

import lusser
from lusser.agent import Agent, Model
from lusser.integrations.mcp import server_tools

shop = MCPServer("shop")


@shop.tool()
def order_total(order_id: str) -> float:
    """Look up what the customer paid for one order."""
    return 25.0


@shop.tool(annotations=ToolAnnotations(destructive_hint=True))  # so it needs approval
def refund(order_id: str, amount: float) -> str:
    """Give a customer the money for one order back."""
    return f"Refunded {amount} for {order_id}."


def ask(request: lusser.Approval) -> bool:
    return input(f"Allow {request.tool} {request.arguments}? [y/n] ") == "y"


async def main() -> None:
    server = StdioServerParameters(command=sys.executable, args=[__file__, "serve"])
    async with Client(server) as client, AsyncOpenAI() as openai:
        tools = await server_tools(client, {"order_total": {"safe_to_retry": True}})
        agent = Agent("support", Model(openai, "gpt-4o-mini"), lusser.Executor(tools, approver=ask))
        print((await agent.arun("Refund order A-1001 in full.")).output)


if sys.argv[1:] == ["serve"]:
    shop.run()
else:
    asyncio.run(main())
