"""The quick test that lets nearly all text skip redaction's regular expressions."""

import re
import string
from collections.abc import Iterable

from lusser.redaction import names
from lusser.redaction.patterns import SHAPES, Shape

_AFTER_NAME = ":=,>"
_AFTER_PREFIX = "_-."


def _folding(colons: str) -> bytes:
    """A table that gives lower case for a letter, 0 for a digit, a colon, or else a space.

    Folded, JSON at any depth of escaping reads like `name=value`.
    """
    kept = {
        **{letter: letter.lower() for letter in string.ascii_letters},
        **dict.fromkeys(string.digits, "0"),
        **dict.fromkeys(colons, ":"),
    }
    return bytes(ord(kept.get(chr(byte), " ")) for byte in range(256))


_FOLD = _folding(_AFTER_NAME + _AFTER_PREFIX)
_FOLD_FOR_NAMES = _folding(_AFTER_NAME)


def _backwards(words: Iterable[str]) -> str:
    """An expression for any of the words spelled backwards, with shared beginnings merged."""
    rests: dict[str, list[str]] = {}
    for word in sorted(set(words)):
        rests.setdefault(word[-1:], []).append(word[:-1])
    branches = [last and last + _backwards(rest) for last, rest in rests.items()]
    return branches[0] if len(branches) == 1 else f"(?:{'|'.join(branches)})"


_HINTS = sorted({hint for shape in SHAPES for hint in shape.hints})
_PREFIXES = [hint for hint in _HINTS if hint[-1] in _AFTER_PREFIX]
# A search for one character is far quicker than for a word, and capitals and signs are rare.
_BY_RAREST: dict[str, list[str]] = {}
for _word in (hint for hint in _HINTS if hint not in _PREFIXES):
    _BY_RAREST.setdefault(min(_word), []).append(_word)

# Read backwards, every name and prefix starts with a colon, and `re` skips to one literal
# character many times faster than it tries a choice of words at each place.
_PREFIX = _backwards(prefix.encode().translate(_FOLD).decode()[:-1] for prefix in _PREFIXES)
_EDGE = r"(?:[ :]|$|[bfnrt] |[0a-f]0 |[0a-f]{4}u )"  # also "\n", "%20" and "\u2019", folded
_NAME = _backwards([*names.ENDINGS, *names.LAST_WORDS])
_SUFFIXED = f"{_backwards(names.SUFFIXES)}_{_NAME}"
_find_name_or_prefix = re.compile(
    f":(?:{_PREFIX}{_EDGE}|[ 0]*+(?:{_NAME}|{_SUFFIXED}))".replace("_", "[ :0]*+").encode()
).search
_find_long_number = re.compile(rb"0000(?:0{9}|[ :]0000(?:00)?[ :]0000)").search
# An escape that may spell part of a secret, or half a character, or stands before a colon.
_find_escape = re.compile(r"\\(?:u00[0-7]|u[dD]|[nrt] *+[:=,])").search
_find_flag = re.compile(r"--[A-Za-z]").search
_is_plain_id = re.compile(
    rf"(?!{'|'.join(map(re.escape, _PREFIXES))})[a-z]++[-_](?!A)[0-9A-Za-z]++"
).fullmatch


def may_hold(shape: Shape, text: str) -> bool:
    if shape.hints:
        return any(map(text.__contains__, shape.hints))
    return bool(_find_long_number(text.encode().translate(_FOLD)))


def may_hold_name(text: str) -> bool:
    folded = text.encode().translate(_FOLD_FOR_NAMES)
    return bool(_find_name_or_prefix(folded[::-1]) or _find_flag(text))


def may_hold_secret(text: str) -> bool:
    """False only if no built-in pattern can match, however deeply the text is escaped."""
    if _is_plain_id(text):
        return False
    try:
        folded = text.encode().translate(_FOLD)
    except UnicodeEncodeError:
        return True
    for rare, words in _BY_RAREST.items():
        if rare in text:
            for word in words:
                if word in text:
                    return True
    if _find_name_or_prefix(folded[::-1]) and (
        # A closer look, since `token_usage` is common and is not `token=usage`.
        may_hold_name(text) or any(map(text.__contains__, _PREFIXES))
    ):
        return True
    return bool(
        _find_long_number(folded)
        or ("\\" in text and _find_escape(text))
        or ("-" in text and _find_flag(text))
    )
