from __future__ import annotations

import asyncio
import gc
import json
import os
import re
import signal
import warnings
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from string import Template
from typing import TYPE_CHECKING, Annotated

import typer

from lusser.errors import LusserError, checked_number
from lusser.integrations.mcp_proxy.rules import Rules, read_rules
from lusser_cli.extras import require_mcp
from lusser_cli.output import say, warn

if TYPE_CHECKING:
    from lusser.integrations.mcp_proxy.connection import Transport

_HEADER = re.compile(r"\s*([\w!#$%&'*+.^`|~-]+)\s*:\s*([ -~]*?)\s*", re.ASCII)


def command(
    server: Annotated[
        list[str],
        typer.Argument(metavar="-- COMMAND...", help="The server's command, or its URL."),
    ],
    rules: Annotated[
        Path | None, typer.Option(metavar="FILE", help="TOML, with a [tools.NAME] for each tool.")
    ] = None,
    wait: Annotated[
        float, typer.Option(metavar="SECONDS", min=0, help="How long to hold a call for approval.")
    ] = 45,
    header: Annotated[
        list[str] | None,
        typer.Option(
            metavar="'NAME: VALUE'",
            help="For a URL. $NAME is read from the environment. Can be repeated.",
        ),
    ] = None,
    write_rules: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write a rules file from the server's tools, and stop."),
    ] = None,
) -> None:
    """Guard an MCP server's tools: put this before its command in a client's settings.

    The rules file has a [tools.NAME] table with the options of `lusser.tool`, which outrank the
    server's hints. There, idempotency_key lists arguments, and `optional = true` marks a tool that
    the server offers only at times. The options validate, confidence_threshold and
    approve_low_confidence do not apply. [budget] has the limits of `lusser.Budget`, except those on
    turns, tokens and cost.

    At the top of the file, allow and deny list tools. A tool that is denied, or missing from allow,
    is hidden and refused. agent is the name in the history; by default it is the client's name, a
    slash and the server's. principal is who asks, and so may not approve; by default it is
    mcp-client. idle_timeout is the seconds without a call that end a run; by default it is 300.

    A wrong key or value stops the proxy at its start. A tool or argument that the server lacks
    stops it when the client first lists or calls tools.

    The default --wait is below the usual client's timeout of a minute. A request for approval
    belongs to one command or URL, working folder, agent, principal and fingerprint key. After a
    hard stop, calls are refused until the run ends. For a call that the client starts as an MCP
    task, the step ends when the task is created.

    The server gets this environment, except LUSSER_TOKEN, LUSSER_LEDGER and LUSSER_FINGERPRINT_KEY.
    In a --header, $$ is a dollar sign. On HTTP, an answer whose text was cut inside an emoji
    reaches the client as an error.

    An idempotency key belongs to the rules' agent, or else to the name that the server gives
    itself. If that name changes, earlier keys no longer apply.
    """
    # Loading the SDK makes many objects and no garbage. Fewer collections shorten the start.
    gc.set_threshold(100_000)
    require_mcp()
    checked_number("--wait", wait)
    warnings.showwarning = lambda message, *_, **__: warn(str(message))
    connecting = _connect(server, header or [])
    if write_rules is None:
        # A relative path in a command means another server in another folder.
        server_id = json.dumps([server, None if _is_url(server) else str(Path.cwd())])
        asyncio.run(_serve(connecting, server_id, read_rules(rules) if rules else Rules(), wait))
    elif write_rules.exists():
        raise LusserError(f"{write_rules} exists already. Give a new name, or delete that file.")
    else:
        count = asyncio.run(_write_rules(connecting, write_rules))
        say(f"Wrote {write_rules}. Tools: {count}. Check each, then give the file to --rules.")


def _is_url(server: list[str]) -> bool:
    return server[0].lower().startswith(("http://", "https://"))


def _connect(server: list[str], headers: list[str]) -> AbstractAsyncContextManager[Transport]:
    if not _is_url(server):
        if headers:
            raise LusserError("--header is for a server at a URL. Give its URL, or drop --header.")
        from lusser.integrations.mcp_proxy.stdio import server_process

        return server_process(server)
    if len(server) > 1:
        raise LusserError("A server's URL takes no arguments. Put Lusser's options before --.")
    from lusser.integrations.mcp_proxy.http import http_server

    return http_server(server[0], dict(map(_header, headers)))


def _header(text: str) -> tuple[str, str]:
    template = Template(text)
    if unset := [name for name in template.get_identifiers() if name not in os.environ]:
        raise LusserError(f"A --header uses ${unset[0]}, which is not set. Set it for Lusser.")
    if not (found := _HEADER.fullmatch(template.safe_substitute(os.environ))):
        # The text is not repeated, as it may hold a token.
        raise LusserError("A --header is not understood. Write it like 'X-Key: value', in ASCII.")
    return found[1], found[2]


async def _serve(
    connecting: AbstractAsyncContextManager[Transport], server_id: str, rules: Rules, wait: float
) -> None:
    from lusser.integrations.mcp_proxy.proxy import Proxy
    from lusser.integrations.mcp_proxy.stdio import ClientPipes

    async with connecting as transport:
        proxy = Proxy(ClientPipes(), transport, server_id, rules, wait)
        loop = asyncio.get_running_loop()
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(
                number, lambda *_: loop.is_closed() or loop.call_soon_threadsafe(proxy.stop)
            )
        await proxy.serve()


async def _write_rules(connecting: AbstractAsyncContextManager[Transport], path: Path) -> int:
    from lusser.integrations.mcp_proxy.rules_template import write_rules

    async with connecting as transport:
        return await write_rules(path, transport)
