"""Secrets in free text that are known by their name: `name=value` and its other spellings."""

import re

from lusser.redaction import lookalikes, prefilter, wording
from lusser.redaction.names import is_passphrase, is_secret
from lusser.redaction.patterns import MARK

_ASSIGNMENT = re.compile(
    r"""
    (?<![\w.-]) (?:
        (?P<name>[\w.-]++) (?P<quote>\\*+["'])? (?:
            \]? (?P<operator> :\ ANNOTATION\ =\ | [ \t]*+ (?:=>|:=|={1,3}|:) [ \t]*+ )
            (?:(?<=:)(?P<bold>\*\*\ ))?                                 # **pin:** 1
            (?:str\ =\ | (?<=:)\r?\n[ \t]*+(?=["']))?
          | ,\ ?\\*+["']value\\*+["']:\ ?                             # 'name': 'pin', 'value': 1
        )
      | (?:(?<=\(["'])|(?<=\(b')) (?P<pair>[\w.-]++) ["'],\ ?(?=b?["'])  # ('pin', '1')
      | (?<=<) (?P<tag>[\w.-]++) >                                    # <pin>1</pin>
      | --(?P<flag>[A-Za-z][\w.-]*+) \ ++(?!-)                        # --pin 1
    )
    """.replace("ANNOTATION", lookalikes.ANNOTATION),
    re.ASCII | re.VERBOSE,
)
_ELEMENT = re.compile(r"[^<]++(?=</)")
_NOTHING = re.compile(
    rf"(?:{re.escape(MARK)}|(?:None|null|[Tt]rue|[Ff]alse|undefined)(?![^\s,;&)\]}}\\\"']))"
)
_OPENING_QUOTE = re.compile(r"""[bfru]?(\\*+)(["'])""")
_QUOTE_OR_NEWLINE = re.compile(r"""(?<!\\)(\\*+)(["'\n])""")
_OPENING_BRACKET = re.compile(r"(?:[A-Z]\w*+(?=\())?[\[{(]")
_CALL_WITH_STRING = re.compile(r"""[\w.]++\((?:[\w =,.]|(\\*+["'])[^"'\n]{0,2000}?\1){1,200}+\)""")
_BRACKET_OR_QUOTE = re.compile(r"""(?<!\\)(\\*+)(["'])|([\[{(])|([\]})])""")
# Punctuation ends a bare value only where it looks like the text's own.
_BARE = re.compile(
    f"(?:{wording.SCHEMES} ++)?"
    r"""(?:[^\s"'\\,;&)\]}]++"""
    r"""|[,;&](?![\w.-]{1,40}+[=:]|[\s"'\\]|$)|["']++(?=[\w!#$%*@^])|\\++(?![nrt"'])"""
    r"""|[)\]}]++(?:["']++|[-+.(\[{]*+)(?=[\w!#$%*@^]))++"""
)
_LINE = re.compile(r"""(?:[^\r\n"'\\]++|(?<==)"[^"\r\n]{0,512}+")++""")
_LATER_COOKIE = re.compile(r"""[^\r\n"'\\(,]{0,200}?[; ][\w.-]++=[^\s=]""")
_WORDS = re.compile(r"[A-Za-z]++(?: [^\s\"'\\,;:=]++(?![:=]))++")


def mask_assignments(text: str) -> str:
    """Masks the values in `password=x`, `token: x`, `'secret': 'x'` and `\\"pin\\": 1`."""
    pieces: list[str] = []
    copied = position = 0
    for name_at in prefilter.name_positions(text):
        position = max(position, text.rfind(" ", position, name_at))
        while position <= name_at:
            if not (match := _ASSIGNMENT.search(text, position)):
                return "".join([*pieces, text[copied:]])
            position = match.end()
            if _names_secret(match) and (found := _find_value(text, match)):
                start, position, mask = found
                pieces += [text[copied:start], mask]
                copied = position
    return "".join([*pieces, text[copied:]])


def _name(assignment: re.Match[str]) -> str:
    return assignment["name"] or assignment["pair"] or assignment["tag"] or assignment["flag"]


def _before(assignment: re.Match[str], length: int) -> str:
    return assignment.string[max(assignment.start() - length, 0) : assignment.start()]


def _names_secret(assignment: re.Match[str]) -> bool:
    """A name may start with the letter of an escape ("\\npin"), or be two words ("API key")."""
    name, before = _name(assignment), _before(assignment, 16)
    return (
        is_secret(name)
        or (before.endswith("\\") and is_secret(name[1:]))
        or (name.lower() in ("key", "number") and before.endswith(" ") and is_secret(before + name))
    )


def _find_value(text: str, assignment: re.Match[str]) -> tuple[int, int, str] | None:
    """Where the value starts and ends, and what replaces it. None if it is no secret."""
    start = assignment.end()
    if _NOTHING.match(text, start):
        return None
    quote = assignment["quote"] or ""  # a quoted name means JSON or a repr: keep it well-formed
    operator = ": " if assignment["bold"] else assignment["operator"] or ""
    place = wording.Place(_before(assignment, 80), _name(assignment), bool(quote), operator)
    if assignment["tag"]:
        element = _ELEMENT.match(text, start)
        if not element or wording.is_placeholder(element[0], place):
            return None
        return start, element.end(), MARK
    if opening := _OPENING_QUOTE.match(text, start):
        if lookalikes.ends_string(text, start, place):
            return None
        end = _closing_quote(text, opening)
        if end == opening.end() or lookalikes.is_harmless_string(text[opening.end() : end], place):
            return None
        return opening.end(), end, MARK
    is_cookie = not quote and (assignment["name"] or "").lower().endswith("cookie")
    holds_cookies = is_cookie and not place.in_statement and _LATER_COOKIE.match(text, start)
    if not holds_cookies and lookalikes.is_harmless(text, start, place):
        return None
    if _OPENING_BRACKET.match(text, start):
        end = _closing_bracket(text, start)
        rest = _BARE.match(text, end) if text[end : end + 1].isalnum() else None
        return start, rest.end() if rest else end, quote + MARK + quote
    whole_line = is_cookie or (not quote and text.startswith(("Digest ", "AWS4-", "OAuth "), start))
    if not (value := (_LINE if whole_line else _BARE).match(text, start)):
        return None
    inner = _ASSIGNMENT.match(text, start)
    if inner and inner.end() >= value.end() and _names_secret(inner):
        return None  # "bad token: password: x"
    longer = _CALL_WITH_STRING.match(text, start)
    if is_passphrase(place.name) and operator.endswith(" "):
        longer = longer or _WORDS.match(text, start)
    return start, max(value.end(), longer.end() if longer else 0), quote + MARK + quote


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
