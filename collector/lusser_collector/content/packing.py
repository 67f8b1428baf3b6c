"""Packing texts. Each distinct message or string is redacted and hashed only when first seen."""

from collections.abc import Callable
from contextlib import suppress
from itertools import pairwise
from typing import NamedTuple

from lusser.redaction.redactor import value_named_by
from lusser_collector.common import quick_json
from lusser_collector.content.cache import Cache
from lusser_collector.content.references import (
    LENGTH,
    MARK,
    OVERLAP,
    QUOTING,
    REFERENCE,
    REST,
    STRUCTURE,
    TEXT,
    Bodies,
    id_of,
)
from lusser_collector.content.splitting import MIN_LENGTH, Items, items_of, long_values, members_of

# DuckDB reads 2,048 rows at a time whatever their size, so no row may be long.
MAX_LENGTH = 32_768
CHUNK = 10_240  # a longer text keeps this much as its start, and the rest is cut into such chunks

_CACHE_BYTES = 24 * 2**20
_MAX_INLINE = 2048
_BLOCK = 32  # references; the later calls of a long conversation share its earlier blocks
_AROUND_A_CUT = 128
_START_OF_NUMBERS = 600  # characters, which is more than a preview shows
_MAX_NESTING = 4  # of JSON in a string of JSON
_PLACEHOLDER = f'"{MARK * 32}"'  # long, since redaction spares some short values


class Packed(NamedTuple):
    text: str  # with references
    bodies: Bodies  # of all the contents that it needs
    redacted: bool = False


class Packer:
    """Safe in many threads."""

    def __init__(self, redact: Callable[[str], str] | None = None) -> None:
        """Without `redact`, the texts are Lusser's own, and any references in them are kept."""
        self._redact = redact
        self._texts: Cache[str, Packed] = Cache(_CACHE_BYTES)
        self._items: Cache[str, Packed] = Cache(_CACHE_BYTES)

    def text(self, text: str, nesting: int = 0) -> Packed:
        if self._redact and MARK in text:
            text = text.replace(MARK, "\ufffd")
        if len(text) < MIN_LENGTH:
            return self._clean(text)
        if known := self._texts.get(text):
            return known
        packed = self._split(text, lists=True, nesting=nesting)
        # A conversation differs at every call, so its list of references is not worth sharing.
        if MARK in packed.text and len(packed.text) <= _MAX_INLINE:
            return packed
        self._texts.put(text, packed := _stored(packed), _weight(text))
        return packed

    def content(self, text: str) -> Packed:
        """As one reference, however short the text."""
        return _stored(self.text(text))

    def structure(self, json: str) -> Packed:
        """For a value that is itself a list or an object."""
        return _stored(self.text(json), STRUCTURE)

    def _split(self, text: str, *, lists: bool, nesting: int) -> Packed:
        """Only messages and very long texts are split. A tool's result is better kept whole,
        since the message that reports it will hold the same string."""
        is_worth = len(text) > MAX_LENGTH or '"role"' in text or '"content"' in text or MARK in text
        if not (is_worth and nesting < _MAX_NESTING):
            return _with_rest(self._clean(text))
        if not (members := members_of(text)):  # It may be JSON once half a character is mended.
            return _with_rest(self._split_redacted(text, lists=lists, nesting=nesting))
        if lists and (items := items_of(text, members)):
            return self._list(items, nesting)
        between, parts, position = [], [], 0
        for start, value, items in long_values(text, members, lists=lists):
            if self._redact and not items and value_named_by(text, start, start + len(value)):
                continue  # Redaction judges the next value by this string, so it must see both.
            if part := self._list(items, nesting) if items else self._string(value, nesting):
                between.append(text[position:start])
                parts.append(part)
                position = start + len(value)
        if not parts:
            return self._clean(text)
        outline = self._clean(_PLACEHOLDER.join([*between, text[position:]]))
        *between, last = outline.text.split(_PLACEHOLDER)
        if len(between) == len(parts):
            joined = [before + part.text for before, part in zip(between, parts, strict=True)]
            return _combined("".join([*joined, last]), [outline, *parts])
        # Redaction took a value for what stands before it, such as the key "password".
        return self._split_redacted(text, lists=lists, nesting=nesting)

    def _split_redacted(self, text: str, *, lists: bool, nesting: int) -> Packed:
        if not (whole := self._clean(text)).redacted:
            return whole
        return Packer()._split(whole.text, lists=lists, nesting=nesting)._replace(redacted=True)

    def _list(self, found: Items, nesting: int) -> Packed:
        known = self._items.get
        parts = [known(item) or self._item(item, nesting) for item in found.items]
        while len(parts) > 2 * _BLOCK:
            blocks = (parts[at : at + _BLOCK] for at in range(0, len(parts), _BLOCK))
            parts = [_stored(_joined(block, found.separator)) for block in blocks]
        text, bodies, redacted = _joined(parts, found.separator)
        return Packed(found.opening + text + found.closing, bodies, redacted)

    def _item(self, item: str, nesting: int) -> Packed:
        is_short = len(item) <= MIN_LENGTH
        packed = _stored(
            self._clean(item) if is_short else self._split(item, lists=False, nesting=nesting)
        )
        self._items.put(item, packed, _weight(item))
        return packed

    def _string(self, literal: str, nesting: int) -> Packed | None:
        """None if the string is escaped in a way that expanding could not repeat."""
        with suppress(ValueError):
            value = quick_json.loads(literal)
            for kind, quote in QUOTING.items():
                if quote(value) == literal:
                    return _stored(self.text(value, nesting + 1), kind)
        return None

    def _clean(self, text: str) -> Packed:
        clean = self._redact(text) if self._redact else text
        return Packed(clean, {}, clean != text)


def pack_numbers(json: str) -> Packed:
    """An embedding needs no redacting, and deriving reads only its start."""
    if len(json) <= 2 * _START_OF_NUMBERS:
        return _stored(Packed(json, {}), STRUCTURE)
    rest = _stored(Packed(json[_START_OF_NUMBERS:], {}), REST)
    return _stored(rest._replace(text=json[:_START_OF_NUMBERS] + rest.text), STRUCTURE)


def pack_column(json: str) -> Packed:
    """For JSON that is long even with its values packed. It becomes a string of references."""
    text, bodies, _ = _joined([_stored(Packed(chunk, {})) for chunk in _chunks(json)], "")
    return Packed(f'"{text}"', bodies)


def _weight(text: str) -> int:
    return 2 * len(text) + 600


def _stored(packed: Packed, kind: str = TEXT) -> Packed:
    """A reference to the text as a content."""
    text, bodies, redacted = packed
    if len(text) == LENGTH and text.startswith(MARK + TEXT) and REFERENCE.match(text):
        return Packed(MARK + kind + text[2:], bodies, redacted)
    if len(text) > MAX_LENGTH:
        return _stored(_chunked(packed, _chunks(text)), kind)
    name = id_of(text)
    return Packed(MARK + kind + name, bodies | {name: text}, redacted)


def _with_rest(packed: Packed) -> Packed:
    if len(packed.text) <= MAX_LENGTH or packed.bodies:
        return packed
    start, *rest = _chunks(packed.text)
    stored = _stored(_joined([_overlap(start, rest[0]), _chunked(packed, rest)], ""), REST)
    return stored._replace(text=start + stored.text)


def _chunked(whole: Packed, chunks: list[str]) -> Packed:
    parts = [whole._replace(text=""), _stored(Packed(chunks[0], {}))]
    for before, chunk in pairwise(chunks):
        parts += [_overlap(before, chunk), _stored(Packed(chunk, {}))]
    return _joined(parts, "")


def _overlap(before: str, after: str) -> Packed:
    around = before[-_AROUND_A_CUT:] + after[:_AROUND_A_CUT]
    return _stored(Packed(around.replace(MARK, ""), {}), OVERLAP)


def _chunks(text: str) -> list[str]:
    chunks, start = [], 0
    while start < len(text):
        end = start + CHUNK
        if (mark := text.rfind(MARK, end - LENGTH + 1, end)) >= 0:  # never inside a reference
            end = mark
        chunks.append(text[start:end])
        start = end
    return chunks


def _joined(parts: list[Packed], separator: str) -> Packed:
    return _combined(separator.join([part.text for part in parts]), parts)


def _combined(text: str, parts: list[Packed]) -> Packed:
    bodies: Bodies = {}
    redacted = False
    for _, more, was_redacted in parts:
        bodies.update(more)
        redacted |= was_redacted
    return Packed(text, bodies, redacted)
