"""Secrets that are known by their name: a field's, or the `name` of `name=value` in free text."""

import re
from functools import lru_cache

from lusser.redaction.patterns import MARK

# A name is judged by how it ends: `db_password` holds one, `password_policy` does not.
_KINDS_OF_KEY = (
    "api access secret private signing encryption session master license subscription account "
    "auth app client ssh"
)
ENDINGS = (
    *"password passwd passphrase passcode secret token authorization cookie credential".split(),  # noqa: SIM905
    *("cardnumber", "creditcard", "securitycode", "securitynumber", "amzsignature"),
    *(kind + "key" for kind in _KINDS_OF_KEY.split()),
    *(kind + "pass" for kind in ("db", "user", "smtp", "admin", "root")),
)
LAST_WORDS = ("pwd", "auth", "pin", "otp", "cvv", "cvc", "ssn", "jwt", "sig")  # not "spin"
SUFFIXES = ("s", "value", "hash", "confirm", "confirmation", "header", "string")

_SUFFIX = rf"(?:_?(?:{'|'.join(SUFFIXES)}))?$"
_ENDING = re.compile(rf"(?:{'|'.join(ENDINGS)}){_SUFFIX}")
_LAST_WORD = re.compile(rf"(?:^|_)(?:{'|'.join(LAST_WORDS)}){_SUFFIX}")
# A language model's tokens, and a list's place markers.
_OTHER_TOKENS = re.compile(
    r"(?<!access)(?<!api)(?<!auth)(?<!refresh)_tokens$|^tokens$"
    r"|(?:^|_)(?:page|pagination|next|continuation|first|last|per|output|input|max|stop|eos|bos"
    r"|pad|prompt|completion|total)_?tokens?$"
)
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_ID = re.compile(r"(?:^|_)(?:ids?|uuid|fingerprint|nano|timestamp)$")
_LONGEST = 64

_ASSIGNMENT = re.compile(
    r"""(?<![\w.-])(?P<name>[\w.-]++)(?P<quote>\\*+["'])?\]?[ \t]*+(?:=>|:=|={1,3}|:)[ \t]*+"""
    r"""(?:str = |(?<=:)\r?\n[ \t]*+(?=["']))?""",
    re.ASCII,
)
_NOTHING = re.compile(
    rf"(?:{re.escape(MARK)}|(?:None|null|[Tt]rue|[Ff]alse|undefined)(?![^\s,;&)\]}}\\\"']))"
)
_OPENING_QUOTE = re.compile(r"""[bfru]?(\\*+)(["'])""")
_QUOTE_OR_NEWLINE = re.compile(r"""(?<!\\)(\\*+)(["'\n])""")
_OPENING_BRACKET = re.compile(r"(?:[A-Z]\w*+(?=\())?[\[{(]")
_BRACKET = re.compile(r""""(?:[^"\\\n]|\\.){0,512}+"|'[^'\n]{0,512}+'|([\[{(])|([\]})])""")
# Punctuation ends a bare value only where it looks like the text's own.
_BARE = re.compile(
    r"""(?:(?i:bearer|basic|token|negotiate|apikey) ++)?(?:[^\s"'\\,;&)\]}]++"""
    r"""|[,;&](?![\w.-]{1,40}+[=:]|[\s"'\\]|$)|[)\]}"']++(?=[\w!#$%*@^])|\\++(?![nrt"']))++"""
)
_LINE = re.compile(r"""(?:[^\r\n"'\\]++|(?<==)"[^"\r\n]{0,512}+")++""")


def is_secret(name: str) -> bool:
    return _is_secret(name[-_LONGEST:])


def is_id(name: str) -> bool:
    """Whether a number under this name is an id, even if it happens to pass for a card."""
    words = _words(name[-_LONGEST:])
    return bool(_ID.search(words)) and "card" not in words and "pay" not in words


@lru_cache(maxsize=4096)
def _is_secret(name: str) -> bool:
    words = _words(name)
    if _OTHER_TOKENS.search(words) or not name[-1:].isascii():
        return False
    return bool(_ENDING.search(words.replace("_", "")) or _LAST_WORD.search(words))


def _words(name: str) -> str:
    return "_".join(_WORD.findall(name)).lower()


def mask_assignments(text: str) -> str:
    """Masks the values in `password=x`, `token: x`, `'secret': 'x'` and `\\"pin\\": 1`."""
    pieces, copied, position = [], 0, 0
    while match := _ASSIGNMENT.search(text, position):
        position = match.end()
        if not is_secret(match["name"]) or not (found := _find_value(text, match)):
            continue
        start, position, mask = found
        pieces += [text[copied:start], mask]
        copied = position
    return "".join([*pieces, text[copied:]])


def _find_value(text: str, assignment: re.Match[str]) -> tuple[int, int, str] | None:
    """Where the value starts and ends, and what stands in for it."""
    start = assignment.end()
    if _NOTHING.match(text, start):
        return None
    if opening := _OPENING_QUOTE.match(text, start):
        end = _closing_quote(text, opening)
        return (opening.end(), end, MARK) if end > opening.end() else None
    quote = assignment["quote"] or ""  # a quoted name means JSON or a repr: keep it well-formed
    if _OPENING_BRACKET.match(text, start):
        return start, _closing_bracket(text, start), quote + MARK + quote
    whole_line = not quote and (
        assignment["name"].lower().endswith("cookie")
        or text.startswith(("Digest ", "AWS4-", "OAuth "), start)
    )
    if not (value := (_LINE if whole_line else _BARE).match(text, start)):
        return None
    inner = _ASSIGNMENT.match(text, start)
    if inner and inner.end() >= value.end() and is_secret(inner["name"]):
        return None  # "bad token: password: x"
    return start, value.end(), quote + MARK + quote


def _closing_quote(text: str, opening: re.Match[str]) -> int:
    """Each level of escaping turns n backslashes before a quote into 2n + 1."""
    depth = len(opening[1])
    for match in _QUOTE_OR_NEWLINE.finditer(text, opening.end()):
        if match[2] == "\n":
            return match.start(2)
        if match[2] == opening[2] and len(match[1]) % (2 * depth + 2) == depth:
            return match.start(2) - depth
    return len(text)


def _closing_bracket(text: str, start: int) -> int:
    depth = 0
    for match in _BRACKET.finditer(text, start):
        depth += bool(match[1]) - bool(match[2])
        if match[2] and depth == 0:
            return match.end()
    return len(text)
