"""Where JSON text can be cut into messages and long strings, found without parsing those."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import msgspec

MIN_LENGTH = 256  # a shorter text costs less where it stands than a reference and a content would

_MAX_DEPTH = 12
_members = msgspec.json.Decoder(list[msgspec.Raw] | dict[str, msgspec.Raw]).decode


class Items(NamedTuple):
    """A list of objects. Its text is `opening + separator.join(items) + closing`."""

    opening: str
    items: list[str]
    separator: str
    closing: str


def members_of(text: str) -> list[str]:
    """The text of each value in a JSON list or object. Anything else has none."""
    with suppress(msgspec.DecodeError, RecursionError):
        found = _members(text)
        raws = found.values() if isinstance(found, dict) else found
        return [str(raw, "utf-8") for raw in raws]
    return []


def items_of(text: str, members: list[str]) -> Items | None:
    """None unless the text is a list of objects with the same separator between all of them."""
    if not text.startswith("[") or {member[0] for member in members} != {"{"}:
        return None
    start, end = text.index("{"), text.rindex("}") + 1
    second = start + len(members[0])
    separator = text[second : text.index("{", second)] if len(members) > 1 else ""
    joined = separator.join(members)
    if len(joined) != end - start or not text.startswith(joined, start):
        return None
    return Items(text[:start], members, separator, text[end:])


def long_values(
    text: str, members: list[str], *, lists: bool, offset: int = 0, depth: int = 0
) -> Iterator[tuple[int, str, Items | None]]:
    """Each long string, and with `lists` each long list of objects, with where it starts."""
    position = 0
    for member in members:
        # Of a key that is given twice, the last value takes the first one's place in `members`.
        if len(member) < MIN_LENGTH or (start := text.find(member, position)) < 0:
            continue
        position = start + len(member)
        if member[0] == '"':
            yield offset + start, member, None
        elif depth < _MAX_DEPTH and (inner := members_of(member)):
            if lists and (items := items_of(member, inner)):
                yield offset + start, member, items
            else:
                yield from long_values(
                    member, inner, lists=lists, offset=offset + start, depth=depth + 1
                )
