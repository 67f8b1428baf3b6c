"""The `lusser` command: finds a command by name, and turns errors into one line."""

import errno
import importlib
import logging
import os
import pkgutil
import sys
from collections.abc import Sequence
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from lusser.errors import LusserError
from lusser_cli import commands
from lusser_cli.output import warn

BAD_INPUT = 2

_FIRST = ("demo", "serve", "import", "runs", "show", "report")  # in a newcomer's order


class Commands(TyperGroup):
    """Imports only the command that runs, so that it does not load other commands' libraries."""

    def list_commands(self, ctx: Any) -> list[str]:
        return [*_FIRST, *sorted(_modules().keys() - {*_FIRST})]

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        if cmd_name not in _modules():
            return None
        module = importlib.import_module(f"{commands.__name__}.{_modules()[cmd_name]}")
        single = typer.Typer(add_completion=False, rich_markup_mode=None)
        # Explicit, because Typer would shorten it.
        summary = module.command.__doc__.partition("\n")[0]
        single.command(cmd_name, short_help=summary)(module.command)
        return typer.main.get_command(single)


def _modules() -> dict[str, str]:
    return {found.name.rstrip("_"): found.name for found in pkgutil.iter_modules(commands.__path__)}


app = typer.Typer(
    cls=Commands,
    add_completion=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


@app.callback(invoke_without_command=True)
def root(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print Lusser's version.")] = False,
) -> None:
    """Guard an agent's tool calls, and see how often its task really gets done.

    Start with `lusser demo`. History is kept in LUSSER_HOME (default ~/.lusser), or by the
    collector at LUSSER_URL.
    """
    if version:
        from importlib import metadata

        print(metadata.version("lusser"))
        raise typer.Exit
    if context.invoked_subcommand is None:
        print(context.get_help())


class _Warnings(logging.Handler):
    """Prints what the libraries log, as text that cannot steer the terminal."""

    def emit(self, record: logging.LogRecord) -> None:
        warn(record.getMessage())


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    logging.lastResort = _Warnings(logging.WARNING)
    try:
        status = typer.main.get_command(app).main(arguments, "lusser", standalone_mode=False)
        sys.stdout.flush()
    except typer.TyperException as error:
        context = getattr(error, "ctx", None)
        command = context.command_path if context else "lusser"
        message = error.format_message().replace("Value error, ", "")
        warn(f"{message} See `{command} --help`.")
        return BAD_INPUT
    except LusserError as error:
        warn(str(error))
        return BAD_INPUT
    except (typer.Abort, KeyboardInterrupt):
        return 130
    except OSError as error:
        if _is_reader_gone(error):  # as under `| head`; without this Python complains at exit
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return 0
        place = f"{error.filename}: " if error.filename else ""
        warn(f"{place}{error.strerror or error}. Check the path, its permissions and free space.")
        return BAD_INPUT
    return status if isinstance(status, int) else 0


def _is_reader_gone(error: OSError) -> bool:
    """Windows reports a closed pipe as EINVAL. That has other causes, so a write confirms it."""
    if error.errno == errno.EINVAL and not error.filename:
        try:
            print(flush=True)
        except OSError:
            return True
    return isinstance(error, BrokenPipeError)
