"""Options that several commands share."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any, Literal

import typer

from lusser.errors import LusserError
from lusser_collector import Filter

Format = Annotated[
    Literal["table", "json", "csv"], typer.Option("--format", help="How to print the answer.")
]

_TIMES = "2026-01-31, 2026-01-31T09:30+01:00, 02:10 or 24h; UTC unless it names a zone"
_FILTERS = {
    "agent": Annotated[str | None, typer.Option(metavar="NAME", help="Only this agent's runs.")],
    "version": Annotated[str | None, typer.Option(metavar="NAME", help="Only this version's.")],
    "task": Annotated[str | None, typer.Option(metavar="NAME", help="Only this task's.")],
    "environment": Annotated[
        str | None, typer.Option(metavar="NAME", help="Only this environment's.")
    ],
    "user": Annotated[
        str | None, typer.Option(metavar="ID", help="Only this user's: an id or an e-mail address.")
    ],
    "score": Annotated[
        str | None,
        typer.Option(metavar="CONDITION", help="With such a score: thumbs=false, 'grounded<0.5'."),
    ],
    "since": Annotated[
        str | None, typer.Option(metavar="TIME", help=f"Started at or after: {_TIMES}.")
    ],
    "until": Annotated[str | None, typer.Option(metavar="TIME", help="Started before.")],
    "where": Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=VALUE", help="With this attribute or model. Can be repeated."),
    ],
}


def with_filter(command: Callable[..., Any]) -> Callable[..., Any]:
    """Gives a command the filter options, which reach it as its `filter` parameter."""

    @functools.wraps(command)
    def filtered(**options: Any) -> Any:
        given = {name: options.pop(name) for name in _FILTERS}
        return command(filter=Filter(where=_pairs(given.pop("where")), **given), **options)

    own = [each for each in inspect.signature(command).parameters.values() if each.name != "filter"]
    added = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=kind)
        for name, kind in _FILTERS.items()
    ]
    filtered.__signature__ = inspect.Signature(own + added)  # type: ignore[attr-defined]
    filtered.__annotations__ = {each.name: each.annotation for each in own + added}
    return filtered


def _pairs(texts: list[str] | None) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for text in texts or ():
        key, equals, value = (part.strip() for part in text.partition("="))
        if not key or not equals:
            raise LusserError(f"--where {text!r} has no key and value. Write it like region=eu.")
        if pairs.setdefault(key, value) != value:
            raise LusserError(f"--where gives {key} two values, and a run has one. Drop either.")
    return pairs
