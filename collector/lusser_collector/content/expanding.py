"""Giving packed texts back."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeVar

from lusser_collector.common import quick_json
from lusser_collector.common.records import JSON_COLUMNS, Span
from lusser_collector.content.references import (
    LENGTH,
    MARK,
    OVERLAP,
    QUOTING,
    REFERENCE,
    STRUCTURE,
    TEXT,
    Bodies,
    ids_in,
)
from lusser_collector.errors import BadInput

MAX_LENGTH = 256 * 2**20

_MAX_REMEMBERED = 32 * 2**20
_ITEM = f"{MARK}{TEXT}[0-9a-f]{{16}}"
_is_block = re.compile(rf"{_ITEM}(?:\s*,\s*{_ITEM})+").fullmatch
_is_list = re.compile(rf"\[\s*{_ITEM}(?:\s*,\s*{_ITEM})*\s*\]\s*").fullmatch

T = TypeVar("T")


class Expander:
    """A reference to a content that is not in `bodies` stays as it is."""

    def __init__(self, bodies: Bodies) -> None:
        self.bodies = bodies
        self._texts: dict[str, str] = {}  # by reference, or by a packed text that was asked for
        self._remembered = 0
        self.items_read: dict[object, dict[str, Any]] = {}  # by reader, and by the item's id

    def text(self, packed: str) -> str:
        if self._remembered > _MAX_REMEMBERED:
            self._texts, self._remembered = {}, 0
        if MARK not in packed:
            return packed
        if (text := self._texts.get(packed)) is None:
            text = self._texts[packed] = self._expand(packed)
            self._remembered += len(text)
        return text

    def span(self, packed: Span) -> Span:
        return replace(packed, **{name: self.value(getattr(packed, name)) for name in JSON_COLUMNS})

    def column(self, json: str, *, lazy: bool = False) -> Any:
        """The value of one of a span's JSON columns."""
        value = quick_json.loads(json)
        if MARK not in json:
            return value
        if type(value) is str:  # see `pack_column`
            value = quick_json.loads("".join([self.bodies[name] for name in ids_in(value)]))
        return self.value(value, lazy=lazy)

    def value(self, packed: Any, *, lazy: bool = False) -> Any:
        """Any JSON value. With `lazy`, a text that was split comes back as a `SplitText`."""
        if type(packed) is dict:
            return {
                key: item
                if type(item) is int or (type(item) is str and MARK not in item)
                else self.value(item, lazy=lazy)
                for key, item in packed.items()
            }
        if type(packed) is list:
            return [self.value(item, lazy=lazy) for item in packed]
        if type(packed) is not str or MARK not in packed:
            return packed
        is_one = len(packed) == LENGTH and packed[0] == MARK
        body = self.bodies.get(packed[2:], packed) if is_one else packed
        is_structure = is_one and packed[1] == STRUCTURE
        if lazy and body.startswith(("[", "{", MARK)) and MARK in body:
            return SplitText(self, body, is_structure=is_structure)
        return _structure(self.text(packed)) if is_structure else self.text(packed)

    def _expand(self, packed: str) -> str:
        if MARK not in packed:
            return packed
        pieces = REFERENCE.split(packed)
        known = self._texts.get
        pieces[1::2] = [known(reference) or self._follow(reference) for reference in pieces[1::2]]
        if sum(map(len, pieces)) > MAX_LENGTH:
            raise BadInput(f"A stored text is over {MAX_LENGTH >> 20} MiB. Prune its run.")
        return "".join(filter(None, pieces))  # one piece alone is not copied

    def _follow(self, reference: str) -> str:
        if reference[1] == OVERLAP:
            return ""
        if (body := self.bodies.get(reference[2:])) is None:
            return reference
        text = self._expand(body)
        if quote := QUOTING.get(reference[1]):
            text = quote(text)
        self._texts[reference] = text
        self._remembered += len(text)
        return text


def _structure(json: str) -> Any:
    with suppress(ValueError):
        return quick_json.loads(json)
    return json  # Its rest was left out.


class SplitText:
    """JSON text that is put together only when asked for, so that a run's model calls do not each
    hold a copy of the conversation."""

    __slots__ = ("_body", "_expander", "_is_structure")

    def __init__(self, expander: Expander, body: str, *, is_structure: bool) -> None:
        self._expander = expander
        self._body = body
        self._is_structure = is_structure

    def __str__(self) -> str:
        return self._expander.text(self._body)

    def value(self) -> Any:
        """As it was sent: text, or a list or an object."""
        return _structure(str(self)) if self._is_structure else str(self)

    def list_at(self, key: object) -> "SplitText | None":
        """The list of objects under that key, if this is an object and that list was split."""
        if not self._body.startswith("{"):
            return None
        with suppress(ValueError):
            outline = quick_json.loads(REFERENCE.sub(r'"\1"', self._body))
            items = outline.get(key)
            if type(items) is list and _is_list(body := f"[{','.join(map(str, items))}]"):
                return SplitText(self._expander, body, is_structure=True)
        return None

    def read_items(self, read: Callable[[Any], T]) -> list[T] | None:
        """What `read` makes of each object, if this is a list of them. An object that several
        lists hold is read once, and they all get that one result."""
        if not _is_list(self._body):
            return None
        return self._read(self._body, read, self._expander.items_read.setdefault(read, {}))

    def _read(self, body: str, read: Callable[[Any], T], known: dict[str, list[T]]) -> list[T]:
        results = []
        for name in ids_in(body):
            if (found := known.get(name)) is None:
                inner = self._expander.bodies.get(name, "null")
                if inner.startswith(MARK) and _is_block(inner):
                    found = self._read(inner, read, known)
                else:
                    found = [read(quick_json.loads(self._expander.text(inner)))]
                known[name] = found
            results += found
        return results
