"""The quick test that lets nearly all text skip redaction's regular expressions."""

import re
import string
from collections.abc import Iterable

from lusser.redaction import names
from lusser.redaction.patterns import CARD_HINT, SHAPES

# Folding leaves lower-case letters, 0 for a digit, and a colon for whatever can end a name or a
# key's prefix. Quotes, escapes and spaces go, so JSON at any depth folds like `name=value`.
_SEPARATORS = ":=_-."
_FOLD = bytes.maketrans(
    (string.ascii_uppercase + string.digits + _SEPARATORS).encode(),
    (string.ascii_lowercase + "0" * 10 + ":" * len(_SEPARATORS)).encode(),
)
_IGNORED = bytes(
    set(range(256)) - set((string.ascii_letters + string.digits + _SEPARATORS).encode())
)
_ESCAPED_ASCII = re.compile(r"\\u00[0-7]")


def fold(text: str) -> str:
    return text.encode().translate(_FOLD, _IGNORED).decode()


def _backwards(words: Iterable[str]) -> str:
    """An expression for any of the words spelled backwards, with shared beginnings merged."""
    rests: dict[str, list[str]] = {}
    for word in sorted(set(words)):
        rests.setdefault(word[-1:], []).append(word[:-1])
    branches = [last and last + _backwards(rest) for last, rest in rests.items()]
    return branches[0] if len(branches) == 1 else f"(?:{'|'.join(branches)})"


_HINTS = {hint for shape in SHAPES for hint in shape.hints}
_PREFIXES = {fold(hint)[:-1] for hint in _HINTS if hint[-1] in _SEPARATORS}
_SIGNS = sorted(hint for hint in _HINTS if hint[0] in "@%")
_WORDS = sorted(fold(hint) for hint in _HINTS.difference(_SIGNS) if hint[-1].isalnum())

# Read backwards, every name and prefix starts with a colon, and `re` skips to a literal first
# character many times faster than it tries a choice of words at each place.
_BEFORE_COLON = re.compile(
    ":" + _backwards([*_PREFIXES, *names.ENDINGS, *names.LAST_WORDS, *names.SUFFIXES, "0"])
)


def has_long_number(text: str) -> bool:
    return CARD_HINT in fold(text).replace(":", "")


def may_hold_secret(text: str) -> bool:
    """False only if no built-in pattern can match, however deeply the text is escaped."""
    try:
        folded = fold(text)
    except UnicodeEncodeError:
        return True
    return bool(
        _BEFORE_COLON.search(folded[::-1])
        or any(map(folded.__contains__, _WORDS))
        or any(map(text.__contains__, _SIGNS))
        or "\\u" in text
    )
