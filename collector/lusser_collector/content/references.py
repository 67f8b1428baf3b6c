"""How one stored text refers to another: a mark, a kind, and the id of a content."""

import hashlib
import json
import re
from collections.abc import Callable
from typing import Any

from lusser_collector.common import quick_json

# Unicode reserves this noncharacter for a program's own use. Arriving text has it replaced.
MARK = "\ufdd0"

TEXT = "t"  # the content as it is
REST = "r"  # the same, for the end of a long text: deriving does without it
QUOTED = "q"  # the content as a JSON string
ASCII = "a"  # the same, with every character beyond ASCII escaped
STRUCTURE = "s"  # a whole attribute that was a list or an object; the content is its JSON
OVERLAP = "o"  # nothing: the content repeats what is around a cut, so that a search finds it

LENGTH = 18
REFERENCE = re.compile(f"({MARK}[trqaso][0-9a-f]{{16}})")
ID_PATTERN = f"{MARK}[trqaso]([0-9a-f]{{16}})"

Bodies = dict[str, str]  # the stored text of each content, by id

ids_in = re.compile(ID_PATTERN).findall
ids_without_rests = re.compile(f"{MARK}[tqas]([0-9a-f]{{16}})").findall


def id_of(body: str) -> str:
    """64 bits. Among 15 million contents, the chance that any two share an id is 1 in 160,000."""
    return hashlib.sha256(body.encode()).hexdigest()[:16]


def without_marks(value: Any) -> Any:
    """A JSON value in which nothing can pass for a reference."""
    return quick_json.loads(quick_json.dumps(value).decode().replace(MARK, "\ufffd"))


def _quote(text: str) -> str:
    return quick_json.dumps(text).decode()


def _quote_ascii(text: str) -> str:
    """A reference in the text stays unescaped, so that it can still be found."""
    return '"' + MARK.join([json.dumps(part)[1:-1] for part in text.split(MARK)]) + '"'


QUOTING: dict[str, Callable[[str], str]] = {QUOTED: _quote, ASCII: _quote_ascii}
