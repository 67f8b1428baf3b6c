"""Masks e-mail addresses without parsing the JSON around them, which costs several times more."""

import re

from lusser.redaction.patterns import EMAIL

_LONGEST_LOCAL_PART = 64
_LOCAL_PART = re.compile(r"[A-Za-z0-9._+-]*+")
# An escape, or a second address, may decide where this one ends.
_UNCLEAR_END = re.compile(r"@[\w.+-]*+(?:\\++u|@)")
_ENDS_VALUE = re.compile(r'"(?:\s|\\++n)*+(?:[,}\]]|$)')


def mask_in_place(text: str) -> str | None:
    """None if the text must be parsed: an address is next to an escape, or may be a key."""
    pieces, copied, at, quote = [], 0, -1, 0
    while (at := text.find("@", at + 1)) >= 0:
        backwards = text[max(at - _LONGEST_LOCAL_PART, 0) : at][::-1]
        local_part = _LOCAL_PART.match(backwards)
        start = at - (local_part.end() if local_part else 0)
        before = text[max(start - 1, 0) : start]
        if before == "\\" and text[start] in "nrt":
            start += 1
        elif before == "\\" or before.isalnum() or at - start == _LONGEST_LOCAL_PART:
            return None
        if _UNCLEAR_END.match(text, at):
            return None
        if not (address := EMAIL.regex.match(text, start)):
            continue
        end = address.end()
        if 0 <= quote < end:
            quote = text.find('"', end)
        if text[end : end + 1].isalnum() or (quote >= 0 and not _ENDS_VALUE.match(text, quote)):
            return None
        pieces += [text[copied:start], EMAIL.confirm(address)]
        copied = end
    return "".join([*pieces, text[copied:]])
