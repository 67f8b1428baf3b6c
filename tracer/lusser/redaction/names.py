"""Secrets that are known by their name: a field's, or the `name` of `name=value` in free text."""

import re
from functools import lru_cache

from lusser.redaction.patterns import MARK

# A name is judged by how it ends: `db_password` holds a secret, `password_policy` does not.
# An underscore here stands for any break between words, or none.
_KEYS = "api access secret private signing encryption master license subscription account auth app"
_PLURAL = ("password", "secret", "cookie", "credential", *(f"{k}_key" for k in _KEYS.split()))
ENDINGS = (
    *(word + plural for word in _PLURAL for plural in ("", "s")),
    *("passwd", "pass_phrase", "pass_code", "authorization", "amz_signature", "token"),
    *("card_number", "credit_card", "security_code", "social_security_number"),
    *(f"{kind}_tokens" for kind in ("access", "api", "auth", "refresh")),
    *(f"{kind}_pass" for kind in ("db", "user", "smtp", "admin", "root")),
)
LAST_WORDS = ("pwd", "auth", "pin", "otp", "cvv", "cvc", "ssn", "jwt", "sig")  # not "spin"
SUFFIXES = ("value", "hash", "confirm", "confirmation", "header", "string")

_SECRET = re.compile(
    "(?:{}|(?<![a-z])(?:{}))(?:_(?:{}))?$".format(
        *map("|".join, (ENDINGS, LAST_WORDS, SUFFIXES))
    ).replace("_", "_?")
)
# A language model's tokens, and a list's place markers.
_OTHER_TOKEN = re.compile(
    r"(?:^|_)(?:page|pagination|next|continuation|first|last|per|output|max|stop|eos|bos|pad)"
    r"_?token$"
)
_UNPRINTABLE = re.compile(r"[^ -~]")
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_ID = re.compile(r"(?:^|_)(?:ids?|uuid|fingerprint|nano|timestamp)$")
_LONGEST = 64

_ASSIGNMENT = re.compile(
    r"""
    (?<![\w.-]) (?:
        (?P<name>[\w.-]++) (?P<quote>\\*+["'])? (?:
            \]?[ \t]*+ (?:=>|:=|={1,3}|:) [ \t]*+ (?:str\ =\ | (?<=:)\r?\n[ \t]*+(?=["']))?
          | ,\ ?\\*+["']value\\*+["']:\ ?                             # 'name': 'pin', 'value': 1
        )
      | (?:(?<=\(["'])|(?<=\(b')) (?P<pair>[\w.-]++) ["'],\ ?(?=b?["'])  # ('pin', '1')
      | (?<=<) (?P<tag>[\w.-]++) >                                    # <pin>1</pin>
      | --(?P<flag>[A-Za-z][\w.-]*+) \ ++(?!-)                        # --pin 1
    )
    """,
    re.ASCII | re.VERBOSE,
)
_ELEMENT = re.compile(r"[^<]++(?=</)")
_NOTHING = re.compile(
    rf"(?:{re.escape(MARK)}|(?:None|null|[Tt]rue|[Ff]alse|undefined)(?![^\s,;&)\]}}\\\"']))"
)
_OPENING_QUOTE = re.compile(r"""[bfru]?(\\*+)(["'])""")
_QUOTE_OR_NEWLINE = re.compile(r"""(?<!\\)(\\*+)(["'\n])""")
_OPENING_BRACKET = re.compile(r"(?:[A-Z]\w*+(?=\())?[\[{(]")
_BRACKET_OR_QUOTE = re.compile(r"""(?<!\\)(\\*+)(["'])|([\[{(])|([\]})])""")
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
    if name[-3:].isdigit():  # `credit_card_4421486` is the id of a record
        return False
    words = _words(_UNPRINTABLE.split(name)[-1])
    return bool(_SECRET.search(words)) and not _OTHER_TOKEN.search(words)


def _words(name: str) -> str:
    return "_".join(_WORD.findall(name)).lower()


def mask_assignments(text: str) -> str:
    """Masks the values in `password=x`, `token: x`, `'secret': 'x'` and `\\"pin\\": 1`."""
    pieces, copied, position = [], 0, 0
    while match := _ASSIGNMENT.search(text, position):
        position = match.end()
        if not _names_secret(match) or not (found := _find_value(text, match)):
            continue
        start, position, mask = found
        pieces += [text[copied:start], mask]
        copied = position
    return "".join([*pieces, text[copied:]])


def _names_secret(assignment: re.Match[str]) -> bool:
    """A name may start with the letter of an escape ("\\npin"), or be two words ("API key")."""
    name = assignment["name"] or assignment["pair"] or assignment["tag"] or assignment["flag"]
    before = assignment.string[max(assignment.start() - 16, 0) : assignment.start()]
    return (
        is_secret(name)
        or (before.endswith("\\") and is_secret(name[1:]))
        or (name.lower() in ("key", "number") and before.endswith(" ") and is_secret(before + name))
    )


def _find_value(text: str, assignment: re.Match[str]) -> tuple[int, int, str] | None:
    """Where the value starts and ends, and what stands in for it."""
    start = assignment.end()
    if _NOTHING.match(text, start):
        return None
    if assignment["tag"]:
        element = _ELEMENT.match(text, start)
        return (start, element.end(), MARK) if element else None
    if opening := _OPENING_QUOTE.match(text, start):
        end = _closing_quote(text, opening)
        return (opening.end(), end, MARK) if end > opening.end() else None
    quote = assignment["quote"] or ""  # a quoted name means JSON or a repr: keep it well-formed
    if _OPENING_BRACKET.match(text, start):
        return start, _closing_bracket(text, start), quote + MARK + quote
    whole_line = not quote and (
        (assignment["name"] or "").lower().endswith("cookie")
        or text.startswith(("Digest ", "AWS4-", "OAuth "), start)
    )
    if not (value := (_LINE if whole_line else _BARE).match(text, start)):
        return None
    inner = _ASSIGNMENT.match(text, start)
    if inner and inner.end() >= value.end() and _names_secret(inner):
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


def _closing_bracket(text: str, position: int) -> int:
    depth = 0
    while match := _BRACKET_OR_QUOTE.search(text, position):
        if match[2]:
            position = _closing_quote(text, match) + len(match[0])
            continue
        position = match.end()
        depth += 1 if match[3] else -1
        if depth == 0:
            return position
    return len(text)
