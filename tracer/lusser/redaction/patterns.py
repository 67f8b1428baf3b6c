"""Secrets that are known by their shape.

Every expression starts only at the edge of a word, or is bounded, so a search is linear.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from lusser.redaction import names, wording

MARK = "[REDACTED]"


@dataclass(frozen=True)
class Shape:
    name: str
    hints: tuple[str, ...]
    """Every match holds one of these. A shape with none is a long number."""
    source: str
    """A regular expression. Its group `secret` is masked, or else the whole match."""
    confirm: Callable[[re.Match[str]], str] = lambda _: MARK
    """What replaces the secret, for shapes that an expression cannot decide alone."""
    spans_words: bool = False
    """Such a shape is masked before `name=value`, which would mask only its first word."""

    @cached_property
    def regex(self) -> re.Pattern[str]:
        return re.compile(self.source)

    def mask(self, text: str) -> str:
        return mask_matches(self.regex, text, self.confirm)


def mask_matches(
    regex: re.Pattern[str], text: str, confirm: Callable[[re.Match[str]], str] = lambda _: MARK
) -> str:
    group = regex.groupindex.get("secret", 0)

    def replace(match: re.Match[str]) -> str:
        if not match[group]:
            return match[0]
        start, end = match.span(group)
        return text[match.start() : start] + confirm(match) + text[end : match.end()]

    return regex.sub(replace, text)


def _edge(inside: str) -> str:
    """The start of a word, which in escaped text may follow the letter of a `\\n` or `%20`."""
    return rf"(?:(?<![{inside}])|(?<=\\[nrt])|(?<=%[23][0-9A-F])|(?<=\\u00[0-9a-fA-F]{{2}}))"


# Each vendor's prefix, and the fewest characters that follow it.
KEY_PREFIXES = {
    **dict.fromkeys(["sk-", "sk_", "rk_live_", "rk_test_"], 12),
    **dict.fromkeys(["xoxa-", "xoxb-", "xoxe-", "xoxp-", "xoxr-", "xoxs-", "xapp-"], 10),
    **dict.fromkeys(["ghp_", "gho_", "ghr_", "ghs_", "ghu_", "github_pat_", "glpat-"], 16),
    **dict.fromkeys(["gsk_", "whsec_", "shpat_", "tvly-", "lsv2_", "GOCSPX-", "ya29."], 20),
    **dict.fromkeys(["hf_", "npm_", "pypi-", "xai-", "pplx-", "r8_", "nvapi-", "AIza"], 30),
}
_KEYS = "|".join(rf"{re.escape(start)}[\w-]{{{least},}}+" for start, least in KEY_PREFIXES.items())
_WORDS = re.compile(r"[a-z]{1,15}(?:[-_][a-z]{1,15})++")
_LOCAL_PART = r"A-Za-z0-9\u00c0-\u024f._+\-"
_LABEL = r"[A-Za-z0-9\u00c0-\u024f-]{1,63}+"
_LOGIN = re.compile(r"git@[\w.-]++[:/][\w~]|[a-z][\w-]*+@[\w.-]++:(?:~\w*+)?/[\w/.]")
_LABEL_OF_NUMBER = re.compile(
    r"""(?<=[A-Za-z])(?: is| was|(?<=[Nn][or])\.)?[ #:=/"'\\*`(\[]{1,8}$"""
)
_EXPIRY = re.compile(r"\W{1,3}\d\d/\d\d")
_ISSUED = re.compile(
    r"4\d{12}(?:\d{3}){0,2}|(?:5[1-5]|2[2-7])\d{14}|3[47]\d{13}|3[0689]\d{12}"
    r"|(?:35|6[0245])\d{14}(?:\d{3})?"
)


def _unless_words(match: re.Match[str]) -> str:
    """`npm_config_registry_for_this_project` is a name; anything with `sk-` counts as a key."""
    key = match[0]
    return key if _WORDS.fullmatch(key) and not key.startswith("sk") else MARK


def _unless_variable(match: re.Match[str]) -> str:
    return match["secret"] if wording.is_variable(match["secret"]) else MARK


def _unless_login(match: re.Match[str]) -> str:
    """`git@github.com:org/repo.git` and `deploy@example.com:/srv` name no mailbox."""
    return match[0] if _LOGIN.match(match.string, match.start()) else MARK


def _unless_prose(match: re.Match[str]) -> str:
    """Leaves "the bearer certificate" alone."""
    token = match["secret"]
    word = token.rstrip(".").replace("-", "").replace("/", "")
    return token if len(word) < 20 and word.isalpha() and word[1:].islower() else MARK


def _mask_cards(match: re.Match[str]) -> str:
    """In a longer row of four-digit groups, any four in a row may be the card."""
    number = match[0]
    groups = re.split("[ -]", number)
    starts = range(max(len(groups) - 3, 1))
    cards = [start for start in starts if _is_card("".join(groups[start : start + 4]))]
    if not cards or (number.isdigit() and _is_labelled_id(match)):
        return number
    return number[: 5 * cards[0]] + MARK + number[5 * cards[-1] + 19 :]


def _is_labelled_id(match: re.Match[str]) -> bool:
    """True for "order 1…" and "order number: 1…", but not for "use this for the order: 4…"."""
    text, (start, end) = match.string, match.span()
    before, after = text[max(start - 120, 0) : start], text[end : end + 48]
    label = _LABEL_OF_NUMBER.search(before)
    if not label or names.speaks_of_card(f"{before} {after}") or _EXPIRY.match(after):
        return False
    name = before[: label.start()]
    if names.is_record(name):
        return label[0] in (" ", "/") or "#" in label[0]
    return names.is_id(name) and "account" not in names.words(name).split("_")[-2:]


def _is_card(digits: str) -> bool:
    """An issuer's prefix and length, and Luhn's check."""
    if not _ISSUED.fullmatch(digits):
        return False
    doubled = (sum(divmod(2 * int(digit), 10)) for digit in digits[-2::-2])
    return (sum(map(int, digits[::-2])) + sum(doubled)) % 10 == 0


SHAPES = (
    Shape(
        "private_key",
        ("BEGIN",),
        # A key that was cut short has no last line.
        r"-----BEGIN [A-Z0-9 ]{0,30}PRIVATE KEY[A-Z ]{0,10}-----"
        r"(?:[\w\s+/=:,.]++|\\++[nrtu/]|-(?!----))*+(?:-----END [A-Z0-9 ]{0,60}-----)?",
        spans_words=True,
    ),
    Shape(
        "url_password",
        ("@",),
        r""":\\*+/\\*+/[^\s:/"]{0,256}+:"""
        r"""(?P<secret>[^\s/"]{1,4096}(?=@)|(?!\d+[/?#,'])[^\s"@]{1,128}+(?=@))""",
        _unless_variable,
        spans_words=True,
    ),
    Shape(
        "jwt",
        ("eyJ",),
        "(?a)" + _edge("A-Za-z0-9") + r"eyJ[\w-]{5,512}+\.[\w-]{2,}+(?:\.[\w-]*+){1,3}",
    ),
    Shape(
        "bearer_token",
        ("earer", "BEARER"),
        "(?a)" + _edge("A-Za-z0-9") + r"(?:[Bb]earer|BEARER) ++(?P<secret>[\w.~+/-]{6,}+=*+)",
        _unless_prose,
        spans_words=True,
    ),
    Shape(
        "api_key",
        (*KEY_PREFIXES, "AKIA", "ASIA", "SG."),
        "(?a)"
        + _edge("A-Za-z0-9")
        + rf"(?:{_KEYS}|(?:AKIA|ASIA)[A-Z0-9]{{16,}}+|SG\.[\w-]{{16,64}}+\.[\w-]{{16,}}+)",
        _unless_words,
    ),
    Shape(
        "email",
        ("@", "%40"),
        rf"(?:(?<![{_LOCAL_PART}\\])|(?<=\\[nrt])|(?<=\\)(?![nrt]))[{_LOCAL_PART}]++(?:@|%40)"
        rf"(?![1-4]x\.|\d++\.\d++\.)(?:{_LABEL}\.){{1,8}}[A-Za-z]{{2,24}}+",
        _unless_login,
    ),
    Shape(
        "card",
        (),
        # Not the digits of a longer id, a UUID or a decimal fraction.
        "(?a)(?=[0-9])" + _edge(r"\w") + r"(?<!\w-)(?<!\d\.)(?:\d{13,19}+|\d{4}"
        r"(?:(?: \d{4}){3,}|(?:-\d{4}){3}|[ -]\d{6}[ -]\d{4,5}+))(?!\w|-\w|\.\d)",
        _mask_cards,
        spans_words=True,
    ),
)
EMAIL = next(shape for shape in SHAPES if shape.name == "email")
BY_NAME = "secret_name"
PATTERN_NAMES = (BY_NAME, *(shape.name for shape in SHAPES))
