"""Writes a commented rules file from a server's tools and hints."""

import asyncio
import json
import re
import textwrap
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import mcp_types as types

from lusser.errors import UsageError
from lusser.integrations.common.mcp_tools import hinted_options, list_tools
from lusser.integrations.mcp_proxy.connection import Connection, Transport
from lusser.rules.read_only import looks_read_only

_HEADER = """\
# Rules for `lusser guard --rules`. They come from the server's own hints, so check each tool.
# A tool takes the options of `lusser.tool`. These matter most:
#
#   irreversible = true       a call waits for approval, and happens at most once
#   needs_approval = false    with irreversible: at most once, and nobody is asked
#   needs_approval = true     without irreversible: asked each time, and an error holds up nothing
#   polling = true            repeating the same call is not a loop
#   sensitive = ["pin"]       these arguments are hidden in spans and from approvers

# agent = "assistant"         # the name in the history; by default, the client's and the server's
# deny = []                   # tools that are hidden and refused; `allow` lists the others instead

# [budget]                    # hard limits for each run; there are none by default
# max_calls = 500
"""
_LONGEST_DESCRIPTION = 280


async def write_rules(path: Path, transport: Transport) -> int:
    """Gives the number of tools. An existing file is never replaced."""
    server = Connection(transport, on_message=lambda message, line: None)
    reading = asyncio.create_task(server.read())
    try:
        tools = await list_tools(partial(server.tools_page, await server.introduce()))
    except ConnectionError as error:
        raise UsageError(f"{error} Check that the server works without Lusser.") from None
    finally:
        reading.cancel()
    with path.open("x", encoding="utf-8") as file:
        file.write(rules_text(tools))
    return len(tools)


def rules_text(tools: Sequence[types.Tool]) -> str:
    return "\n".join([_HEADER, *map(_section, tools)])


def _section(tool: types.Tool) -> str:
    options = hinted_options(tool.annotations, {}, trusted=True)
    lines = _comment(textwrap.shorten(tool.description or "", _LONGEST_DESCRIPTION))
    if isinstance(arguments := tool.input_schema.get("properties"), dict) and arguments:
        lines += _comment(f"Arguments: {', '.join(arguments)}")
    lines.append(f"[tools.{_toml_key(tool.name)}]")
    if "read_only" not in options:
        guess = "read_only" if looks_read_only(tool.name) else "irreversible"
        lines += ["# The server does not say whether this tool writes.", f"# {guess} = true"]
    lines += [f"{name} = {json.dumps(value)}" for name, value in options.items()]
    return "\n".join(lines) + "\n"


def _comment(text: str) -> list[str]:
    """The text is the server's, so no line break in it may start a rule."""
    printable = "".join(letter if letter.isprintable() else " " for letter in text)
    return [f"# {line}" for line in textwrap.wrap(printable, 96)]


def _toml_key(name: str) -> str:
    if re.fullmatch(r"[A-Za-z0-9_-]+", name):
        return name
    return json.dumps(name, ensure_ascii=False).replace("\x7f", r"\u007f")
