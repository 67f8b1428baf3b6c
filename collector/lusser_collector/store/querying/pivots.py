"""DuckDB gives no parse tree for a PIVOT whose values it has yet to look up."""

import re
from collections.abc import Iterator

import duckdb

_WORD = re.compile(rb"\w+|.", re.DOTALL)
_AFTER_COLUMN = (b",", b")", b";", b"using", b"group", b"order", b"limit", b"offset", b"union")


def with_listed_values(sql: str) -> str:
    """The query with a dummy list of values for each PIVOT column that has none.

    It reads the same tables and calls the same functions, so it can be checked in the
    query's place. It is never run.
    """
    text = f"{sql}\n;".encode()  # the tokenizer counts bytes
    for at, added in sorted(_insertions(text), reverse=True):
        text = text[:at] + added + text[at:]
    return text.decode()


def _insertions(text: bytes) -> Iterator[tuple[int, bytes]]:
    parts = [""]  # for each open bracket, the part of a PIVOT that is being read
    starts = [0]  # and where its current column starts
    for at, _ in duckdb.tokenize(text.decode()):
        found = _WORD.match(text, at)
        word, part = found[0].lower() if found else b"", parts[-1]
        if part in ("column", "values") and word in _AFTER_COLUMN:
            if part == "column":
                yield from ((starts[-1], b" ("), (at, b") in (null) "))
            parts[-1], starts[-1] = "column" if word == b"," else "", at + 1
        elif word in (b"pivot", b"pivot_wider"):
            parts[-1] = "source"
        elif (part, word) == ("source", b"on"):
            parts[-1], starts[-1] = "column", at + len(word)
        elif (part, word) == ("column", b"in"):
            parts[-1] = "values"
        if word == b"(":
            parts.append("")
            starts.append(0)
        elif word == b")" and len(parts) > 1:
            parts.pop()
            starts.pop()
