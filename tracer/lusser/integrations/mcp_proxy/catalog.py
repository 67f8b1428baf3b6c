"""The server's tools as the executor's, kept current as the server changes them."""

import asyncio
from collections.abc import Collection, Mapping
from functools import partial

import mcp_types as types

from lusser.integrations.common.guard import BaseGuard, FrameworkTool
from lusser.integrations.common.mcp_tools import hinted_options, list_tools
from lusser.integrations.mcp_proxy.connection import Connection, Message, part
from lusser.integrations.mcp_proxy.rules import Rules
from lusser.policy import Policy
from lusser.tools import Arguments, Tool
from lusser.util.values import canonical

ROLE = "client"
_SESSION_KEYS = (
    types.PROTOCOL_VERSION_META_KEY,
    types.CLIENT_INFO_META_KEY,
    types.CLIENT_CAPABILITIES_META_KEY,
)


class Catalog:
    def __init__(self, server: Connection, rules: Rules) -> None:
        self.guard = BaseGuard()
        self.tools: Mapping[str, Tool] = {}
        self.listed: Mapping[str, types.Tool] = {}
        self.is_checked = False  # whether the rules' names were found among the tools
        self._server, self._rules = server, rules
        self._changes, self._read_at_change = 0, -1
        self._reading = asyncio.Lock()

    def mark_changed(self) -> None:
        self._changes += 1

    async def refresh(self, meta: Message) -> None:
        """List the tools again, if they have changed. `meta` is from a request of the client."""
        async with self._reading:
            if (changes := self._changes) != self._read_at_change:
                session = {key: meta[key] for key in _SESSION_KEYS if key in meta}
                self._adopt(await list_tools(partial(self._server.tools_page, session)))
                self._read_at_change = changes

    def _adopt(self, offered: list[types.Tool]) -> None:
        listed = {tool.name: tool for tool in offered}
        if not self.is_checked:
            arguments = {name: part(it.input_schema, "properties") for name, it in listed.items()}
            self._rules.check_names(arguments)
            self.is_checked = True
        self.tools = {
            name: self.tools[name] if tool == self.listed.get(name) else self._tool(tool)
            for name, tool in listed.items()
        }
        self.listed = listed
        if self._rules.deny or self._rules.allow is not None:
            self.guard._executor.policy = Policy({ROLE: [*filter(self._rules.permits, listed)]})

    def _tool(self, tool: types.Tool) -> Tool:
        own = self._rules.tools.get(tool.name, {})
        options = hinted_options(tool.annotations, own, trusted=False)
        if key_arguments := self._rules.key_arguments.get(tool.name):
            options["idempotency_key"] = partial(self._key, key_arguments)
        return self.guard._tool(tool.name, FrameworkTool(tool.input_schema, options))

    def _key(self, key_arguments: Collection[str], arguments: Arguments) -> str:
        """A key belongs to one server. Its command is left out, because an upgrade changes that."""
        server = self._rules.agent or self._server.name
        return canonical([server, *map(arguments.get, key_arguments)])
