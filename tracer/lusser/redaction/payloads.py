"""Takes the middle out of base64 and of rows of numbers, so that no pattern has to read it.

Both ends stay, with a marker between them. If the whole turns out to be a secret, such as a long
token after `password=`, the marker is masked with it, and the middle is never put back.

This applies to payloads of over about 1,300 characters. The middle is still searched for card
numbers, the user's patterns, secret arguments, and keys whose prefix is too long to occur by
chance.
"""

import re
import secrets
import string
from collections.abc import Callable
from dataclasses import dataclass

from lusser.redaction.patterns import KEY_PREFIXES

SHORTEST = 1024
_END = 256  # the characters that stay at each end: more than the longest key
# Digits are valid in base64 and as a JSON number. No input can foresee these.
_MARKER = str(10**23 + secrets.randbelow(10**23))
_MARKERS = re.compile(_MARKER + r"\d{8}")
_OUTSIDE = b" "

_find_card = re.compile(rb",(?:a?0{13}|a?0000,0000(?:00)?,0000)").search
# The shapes of keys that random base64 holds by chance in less than one megabyte of 5,000.
_KEY = r"A[KS]IA[A-Z0-9]{16}|AIzaSy"
_LONG_PREFIXES = [*(it for it in KEY_PREFIXES if len(it) > 4), "sk-proj-", "sk-ant-", "sk_live_"]
_find_key = re.compile(_KEY).match
_find_joined_key = re.compile(
    "-(?:{})".format(
        "|".join([_KEY, *_LONG_PREFIXES, "gh[oprsu]_[A-Za-z0-9]{36}(?:-|$)"]).replace("_", "-")
    )
).search


def _standard_holds_key(run: str) -> bool:
    if "\\" in run and "\\u" in run:
        return True
    for prefix in ("AKIA", "ASIA", "AIzaSy"):
        at = -1
        while (at := run.find(prefix, at + 1)) >= 0:
            if _find_key(run, at):
                return True
    return False


@dataclass(frozen=True)
class _Alphabet:
    probe: re.Pattern[str]
    folding: bytes
    """Gives `0` for a digit, `a` for a letter, a comma between words, or else `_OUTSIDE`."""
    cut: re.Pattern[str]
    """Where the text can be cut without breaking a number or an escape."""
    holds_key: Callable[[str], object]


def _alphabet(letters: str, breaks: str, cut: str, holds_key: Callable[[str], object]) -> _Alphabet:
    folded = {
        **dict.fromkeys(letters, "a"),
        **dict.fromkeys(string.digits, "0"),
        **dict.fromkeys(breaks, ","),
    }
    return _Alphabet(
        re.compile(f"[{re.escape(''.join(folded))}]{{{_END}}}"),
        bytes(ord(folded.get(chr(byte), _OUTSIDE)) for byte in range(256)),
        re.compile(cut),
        holds_key,
    )


_ALPHABETS = (
    _alphabet(".eE", ",-+ \r\n", r"(?<=\d)(?=,)", lambda _: False),
    _alphabet(string.ascii_letters, "+/\\\r\n", r"(?<=\w\w)", _standard_holds_key),
    _alphabet(string.ascii_letters, "-_", "", lambda run: _find_joined_key(run.replace("_", "-"))),
)
_probe = re.compile("|".join(f"({alphabet.probe.pattern})" for alphabet in _ALPHABETS)).match


def remove(text: str, must_stay: Callable[[str], bool]) -> tuple[str, dict[str, str]]:
    """The text with markers, and what each stands for. `must_stay` is asked about each payload."""
    pieces, removed = [], dict[str, str]()
    foldings: dict[bytes, bytes] = {}
    copied = seen = position = 0
    while position < len(text):
        if not (found := _probe(text, position)) or not found.lastindex:
            position += SHORTEST - _END
            continue
        alphabet = _ALPHABETS[found.lastindex - 1]
        if alphabet.folding not in foldings:
            foldings[alphabet.folding] = text.encode("ascii", "replace").translate(alphabet.folding)
        folded = foldings[alphabet.folding]
        start = max(folded.rfind(_OUTSIDE, seen, position) + 1, seen)
        end = folded.find(_OUTSIDE, position)
        seen = position = end = len(text) if end < 0 else end
        if end - start < SHORTEST or _find_card(folded, start, end):
            continue
        head = alphabet.cut.search(text, start + _END, start + _END + 64)
        tail = alphabet.cut.search(text, end - _END - 64, end - _END)
        if not head or not tail or alphabet.holds_key(run := text[start:end]):
            continue
        marker = f"{_MARKER}{len(removed):08}"
        first, last = head.start(), tail.start()
        if not must_stay(run) and not must_stay(text[start:first] + marker + text[last:end]):
            removed[marker] = text[first:last]
            pieces += [text[copied:first], marker]
            copied = last
    return "".join([*pieces, text[copied:]]), removed


def restore(text: str, removed: dict[str, str]) -> str:
    return _MARKERS.sub(lambda marker: removed[marker[0]], text) if removed else text
