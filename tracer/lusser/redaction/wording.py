"""Where a value stands, and whether its words read as a name, a placeholder or random text."""

import re
from dataclasses import dataclass
from functools import cached_property

from lusser.redaction import names

WINDOW = 600  # code that is longer than this is not judged


def any_of(words: str) -> str:
    return f"(?:{'|'.join(words.split())})"


BUILT_IN_TYPE = any_of(
    "str string String bytes bytearray int integer bool boolean float number dict list tuple object"
    " any Any unknown None SecretStr SecretBytes &str"
)
CLASS = r"(?:[a-z_][a-z_]*+\d{0,5}+\.)*+_?(?:[A-Z]{1,6}+[a-z]{0,14}+(?:\d++(?=[A-Z]))?){1,16}+"

# A value ends here. Any other character may be the next one of a password.
END = r"""(?=$|\s|\\++[nrt]|(?:[,;:.)\]}`]|\\*+["'])++(?:$|\s|\\++[nrt])|,\w++=)"""
IS_CLASS = re.compile(CLASS + END)
SECRET_WORD = re.compile(
    "(?:^|_)(?:api|o)?"
    + any_of(
        "token key auth authorization credential secret cookie pass password pwd jwt signature"
    )
    + "s?(?:_|$)"
)
# How a secret that somebody made up begins: `my_secret_key` is no variable.
MADE_UP = re.compile(
    any_of("my our your super very test dev prod demo dummy fake sample example change s")
    + r"(?:_|$)|top_secret|.*secret_(?:api_)?(?:token|pass|value)"
)
# Few names have so long a word, so many consonants in a row, or such a mix of digits or capitals.
RANDOM = re.compile(
    r"[a-z]{16}|[b-df-hj-np-tv-xz]{6}|[B-DF-HJ-NP-TV-XZ]{7}|\d[A-Za-z]{1,4}+\d++[A-Za-z]"
    r"|[A-Z][a-z][A-Z][a-z][A-Z]"
)

VARIABLE = re.compile(
    r"\$?\{\{ ?[A-Za-z_.]++ ?\}\}|\$\{[A-Za-z_][\w.]*+(?::?-)?\}|%\(\w++\)s|%[sr]\b"
    r"|\$[A-Z]++(?:_[A-Z]++)++|\$(?:TOKEN|PASSWORD|SECRET|KEY)\b"
)
FIELD = re.compile(
    r"\{(?:await )?[a-z_](?:[A-Za-z_.]|\d?\([a-z_]*+\))*+(?:![rs])?\}|\{\}"
    r"|<\|?/?(?:[a-z _-]{1,40}+|[A-Z _-]{1,40}+)\|?>|\[[A-Z]{3,8}\]"
)
SCHEMES = "(?i:bearer|basic|token|negotiate|apikey)"
SCHEME = re.compile(rf"{SCHEMES}(?: |$)")
_AROUND_FIELDS = re.compile(r"(?:[a-z]{0,8}+[ .:/_-])*+")
BLANKED = re.compile(
    r"\*{3,}|(?:sk-)?\.\.\.|…|[xX]{3,}|REDACTED|(?i:true|false"
    r"|your[_-][a-z_-]{0,30}(?:key|token|secret|password|here))"
)
VARIABLE_NAME = re.compile(r"[A-Z]++(?:_[A-Z]++)++")
_NAME_IN_WORDS = re.compile(r"\.?(?:[A-Z]{0,6}+[a-z]{2,16}+[._-]?|[A-Z]++_|[A-Z]++$|[xX]-){2,12}+")


@dataclass(frozen=True)
class Place:
    """The text before a value: its name, its operator and the rest of the line."""

    before: str
    name: str
    quoted: bool
    operator: str
    """Includes spaces and any annotation. Empty after a flag, a tag or the first of a pair."""

    @cached_property
    def of_password(self) -> bool:
        return names.is_password(self.name)

    @property
    def of_text_token(self) -> bool:
        is_code = self.name == "token.value" or (self.name == "sig" and self.in_statement)
        return is_code or names.is_text_token(self.before[-16:] + self.name)

    @property
    def line(self) -> str:
        return self.before.rpartition("\n")[2]

    @property
    def after_colon(self) -> bool:
        return self.operator.strip(" ") == ":"

    @property
    def starts_line(self) -> bool:
        """Settings start at the margin, while most statements are indented."""
        return not self.line or self.before.endswith("\\n")

    @property
    def in_statement(self) -> bool:
        return self.operator.endswith("= ") and " " in self.operator[:-1]

    @property
    def may_be_in_parser(self) -> bool:
        """A parser's code calls its variable just `token`."""
        return self.name == "token" and self.in_statement and not self.starts_line

    @property
    def in_data(self) -> bool:
        """An environment, a query string or a command line, where nothing is code."""
        tight = self.operator == "="
        return not self.operator or (
            tight and (self.name.isupper() or self.before.endswith(("?", "&", ";", "-")))
        )


def is_variable(value: str) -> bool:
    """Whether the value is only the name of a secret, such as `${DB_PASSWORD}` or `{password}`."""
    return bool(
        VARIABLE.fullmatch(value)
        or value in ("{}", "***")
        or (FIELD.fullmatch(value) and SECRET_WORD.search(names.words(value)))
    )


def is_placeholder(value: str, place: Place) -> bool:
    if scheme := SCHEME.match(value):
        value = value[scheme.end() :]
        if not value:  # `"Bearer " + token`
            return scheme[0].endswith(" ")
    if BLANKED.fullmatch(value):
        return True
    if RANDOM.search(value):
        return False
    if is_variable(value):
        return True
    rest, fields = FIELD.subn("", value)
    return not place.of_password and fields > 0 and bool(_AROUND_FIELDS.fullmatch(rest))


def last_word(name: str) -> str:
    """The last word of a name, such as `key` or `token`."""
    return names.words(name).rpartition("_")[2]


def names_a_secret(identifier: str) -> bool:
    spelled = names.words(identifier)
    return bool(SECRET_WORD.search(spelled)) and not (
        MADE_UP.match(spelled) or RANDOM.search(identifier)
    )


def is_name_of_secret(text: str) -> bool:
    """Whether the text is the name of a header, a module or a variable, such as `api-key`."""
    return bool(_NAME_IN_WORDS.fullmatch(text)) and names_a_secret(text)
