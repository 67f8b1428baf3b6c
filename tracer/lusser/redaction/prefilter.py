"""The quick test that lets nearly all text skip redaction's regular expressions."""

import re
import string
from collections.abc import Iterable, Iterator

from lusser.redaction import names
from lusser.redaction.patterns import KEY_PREFIXES, SHAPES, Shape

_AFTER_NAME = ":=,>"
_AFTER_PREFIX = "_-"


def _folding(colons: str) -> bytes:
    """A table that gives lower case for a letter, 0 for a digit, a colon, a dot, or else a space.

    Folded, JSON at any depth of escaping reads like `name=value`.
    """
    kept = {
        **{letter: letter.lower() for letter in string.ascii_letters + "."},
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


_PREFIXES = [prefix for prefix in KEY_PREFIXES if prefix[-1] in _AFTER_PREFIX]
# A search for one character is far quicker than for a word, and capitals and signs are rare.
_BY_RAREST: dict[str, list[str]] = {}
for _word in sorted({hint for shape in SHAPES for hint in shape.hints} - {*_PREFIXES, "@"}):
    _rarest = next((rare for rare in "%zJKGBI9" if rare in _word), _word[0])
    _BY_RAREST.setdefault(_rarest, []).append(_word)

# Read backwards, every name and prefix starts with a colon, and `re` skips to one literal
# character many times faster than it tries a choice of words at each place.
_PREFIX = _backwards(prefix.encode().translate(_FOLD).decode()[:-1] for prefix in _PREFIXES)
_EDGE = r"(?:[ :.]|$|[bfnrt] |[0a-f]0 |[0a-f]{4}u )"  # also "\n", "%20" and "\u2019", folded
_NAME = _backwards([*names.ENDINGS, *names.LAST_WORDS])
_NAMED = f"[ .0]*+(?:{_NAME}|{_backwards(names.SUFFIXES)}_{_NAME})".replace("_", "[ :.0]*+")
_find_name_or_prefix = re.compile(f":(?:{_PREFIX}{_EDGE}|{_NAMED})".encode()).search
_NAMES = re.compile(f":(?= *+(?!000){_NAMED})".encode())
_PREFIX_BYTES = tuple(prefix.encode() for prefix in _PREFIXES)
# `token_usage` and `credit_card_4421486` only start like a secret's name.
_name_goes_on = re.compile(
    rb"[_-](?:[^A-Za-z:=,>]*+(?![:=,>])|[^A-Za-z:=,>]*\d{3}[^A-Za-z\d.:=,>]*+[:=,>])"
).match
_LATER_STRING_BACKWARDS = re.compile(r"""(["']\\*+)[\w .-]*+\1 ?[:,]""")
_ENDS_KEY = re.compile(r""",[^A-Za-z"']{0,64}+["'](?:\s|\\++[nrt])*+:""")
_THEN_VALUE = re.compile(r""",(?:\s|\\++[nrt])*+\\*+["'][Vv]alue""")
_FLAG = re.compile(r"--([A-Za-z][\w.-]*+)", re.ASCII)
# Not the digits of a longer number, or of a decimal fraction.
_find_long_number = re.compile(
    rb"0000(?:(?<!0\.0000)(?<!00000)0{9,15}+(?!0)|[ :]0000(?:00)?[ :]0000)"
).search
# An escape that may spell part of a secret, or half a character, or stands before a colon.
_find_escape = re.compile(r"\\(?:u00[0-7]|u[dD][89a-fA-F]|[nrt] *+[:=,])").search
_SURROGATE_PAIR = re.compile(r"\\(?<!\\\\)(\\?|\\{3})ud[89ab]\w\w\\\1ud[c-f]\w\w")
_find_url_login = re.compile(r':\\*+/\\*+/[^\s:/"]*+:').search
_is_plain_id = re.compile(
    rf"(?!{'|'.join(map(re.escape, _PREFIXES))})[a-z]++[-_](?!A)[0-9A-Za-z]++"
).fullmatch


def may_hold(shape: Shape, text: str) -> bool:
    if shape.hints:
        return any(map(text.__contains__, shape.hints))
    return bool(_find_long_number(text.encode().translate(_FOLD)))


def name_positions(text: str) -> list[int]:
    """In order, a place in or just after each name that may be a secret's."""
    return sorted(_name_positions(text))


def _name_positions(text: str) -> Iterator[int]:
    folded = text.encode("ascii", "replace").translate(_FOLD_FOR_NAMES)
    for found in _NAMES.finditer(folded[::-1]):
        at = len(text) - found.end()
        if text[at] != "," or _may_start_pair(text, at):
            while not text[at - 1].isalpha():
                at -= 1
            yield at - 1
    if "--" in text:
        yield from (flag.start() for flag in _FLAG.finditer(text) if names.is_secret(flag[1]))


def _may_start_pair(text: str, comma: int) -> bool:
    """True for `("pin", "1")` and `"pin", "value": 1`, but not for `"type": "pin", "id": 1`."""
    if _ENDS_KEY.match(text, comma):  # `"pin,": 1`
        return True
    if text[comma - 1] not in "\"' \t\r\n":
        return False
    backwards = text[max(comma - 80, 0) : comma][::-1]
    return not _LATER_STRING_BACKWARDS.match(backwards) or bool(_THEN_VALUE.match(text, comma))


def may_hold_secret(text: str) -> bool:
    """False only if no built-in pattern but `email` can match, however the text is escaped."""
    if _is_plain_id(text):
        return False
    try:
        encoded = text.encode()
    except UnicodeEncodeError:
        return True
    for rare, words in _BY_RAREST.items():
        if rare in text:
            for word in words:
                if word in text:
                    return True
    folded = bytearray(encoded.translate(_FOLD))
    if _find_long_number(folded):
        return True
    folded.reverse()  # several times quicker than a slice
    may_hold_name, position = "-" in text and "--" in text, 0
    while found := _find_name_or_prefix(folded, position):
        position = found.start() + 1
        at = len(encoded) - position
        if encoded.endswith(_PREFIX_BYTES, 0, at + 1):
            return True
        may_hold_name = may_hold_name or not _name_goes_on(encoded, at)
    return bool(
        (may_hold_name and next(_name_positions(text), None) is not None)
        or ("\\" in text and _find_escape(text) and _find_escape(_SURROGATE_PAIR.sub("?", text)))
        or ("@" in text and _find_url_login(text))
    )
