"""What stands after a secret's name and is no secret: code, a type, a placeholder or a sentence.

A value is a secret unless a rule here knows it. The rules are stricter for a password, which can be
any word, than for a token or a key, which a machine makes at random.
"""

import re
from dataclasses import dataclass
from functools import cached_property

from lusser.redaction import names

_WINDOW = 600  # code that is longer than this is not judged


def _any_of(words: str) -> str:
    return f"(?:{'|'.join(words.split())})"


_BUILT_IN_TYPE = _any_of(
    "str string String bytes bytearray int integer bool boolean float number dict list tuple object"
    " any Any unknown None SecretStr SecretBytes &str"
)
_CLASS = r"(?:[a-z_][a-z_]*+\d{0,5}+\.)*+_?(?:[A-Z]{1,6}+[a-z]{0,14}+(?:\d++(?=[A-Z]))?){1,16}+"
_TYPE = rf"(?:{_BUILT_IN_TYPE}\b|{_CLASS})(?:\[[A-Za-z_.,|\[\]\ ]{{0,120}}\])?"
ANNOTATION = rf"{_TYPE}(?:\ \|\ {_TYPE}){{0,8}}"

# A value ends here. Any other character may be the next one of a password.
_END = r"""(?=$|\s|\\++[nrt]|(?:[,;:.)\]}`]|\\*+["'])++(?:$|\s|\\++[nrt])|,\w++=)"""
_IS_TYPE = re.compile(
    rf"(?:{_BUILT_IN_TYPE}|UUID){_END}|{_TYPE}(?: \| {_TYPE}|\) ->|, \w++: {_BUILT_IN_TYPE}\b)"
)
_GENERIC = re.compile(
    _any_of("Annotated Union Required NotRequired Mapping Sequence Callable Literal ContextVar")
    + r"\["
)
_IS_CLASS = re.compile(_CLASS + _END)
_SECRET_WORD = re.compile(
    "(?:^|_)(?:api|o)?"
    + _any_of(
        "token key auth authorization credential secret cookie pass password pwd jwt signature"
    )
    + "s?(?:_|$)"
)
# How a secret that somebody made up begins: `my_secret_key` is no variable.
_MADE_UP = re.compile(
    _any_of("my our your super very test dev prod demo dummy fake sample example change s")
    + r"(?:_|$)|top_secret|.*secret_(?:api_)?(?:token|pass|value)"
)
_WORD = r"(?:[a-z]{1,16}+|[A-Z]{1,16}+)"
_IDENTIFIER = (
    rf"_{{0,2}}(?:{_WORD}(?:_{_WORD})*+_{{0,2}}|[A-Za-z][a-z]{{1,15}}+(?:[A-Z][a-z]{{2,15}}+)*+)"
)
_REFERENCE = re.compile(rf"[*&$]?(?P<path>{_IDENTIFIER}(?:(?:\??\.|->){_IDENTIFIER})*)!?{_END}")
_AFTER_VARIABLE = (",", ")", ";", " }", " or ", " if ")
_OBJECT = re.compile(_any_of(r"self this cls process\.env os settings config args") + r"(?:\.|->)")
_BEFORE_TARGET = re.compile(r"\s*+(?:(?:\w++, )++|[\w.]++\[)")  # `user, pin = a`, `a[pin] = b`
_KEYWORD = re.compile(r"(?:await|new|not|yield) (?=[A-Za-z_(])|lambda[ :]")

_CALL = re.compile(r"(?P<callee>(?:[A-Za-z_]\w*+(?:\??\.|::|->))*+(?:[A-Za-z_]\w*+)?)[(\[{]")
_CALLEE = re.compile(
    r"(?!.*\d[A-Za-z]+\d)(?:[._?:>-]*+(?:[A-Z]{0,8}+[a-z]{2,16}+|[A-Z]++(?![a-z])|(?<![^\W_])[a-z]"
    r"(?![A-Z]))\d{0,5}+)*+_*+"
)
_CODE = re.compile(
    r"""(?P<string>[bfr]?(?P<quote>\\*+["'`])(?P<content>.*?)(?P=quote))"""
    r"|(?P<gap>(?:\s|\\++[nrt]|[,=:*+/|<>-]|\.\.\.)++)|(?P<name>\.?[A-Za-z_][\w.]*+)"
    r"|(?P<number>\d{1,2}+(?!\w))|(?P<open>[(\[{])|(?P<close>[)\]}])|(?P<other>.)"
)
_KEYWORD_OR_CALL = re.compile(r"[(\[]|=(?![=)\]}])")
_AT_END = re.compile(_END)
_TAKES_A_NAME = r"(?i:get|pop|env|expect|input|prompt|cast|\.(?:encode|decode|startswith|endswith))"
_LOOK_UP = re.compile(rf"(?:[\w)\]]\[|{_TAKES_A_NAME}\w*+\(\s*+|\b(?:name|key|alias)=)$")
_SEPARATOR = re.compile(r"(?:\W|\\[nrt]){0,2}")
_KEY_OR_SENTENCE = re.compile(r"[A-Za-z_ .,:/|\[\]-]*+|utf-?8|latin-?1")
_CODE_WORD = re.compile(
    rf"{_BUILT_IN_TYPE}|{_any_of('True False true false null self this if else for in is not or')}"
    rf"|{_any_of('and await lambda user username')}"
)

_COMMON_VARIABLE = re.compile(
    _any_of("value val name key data result self request response item token auth credentials?")
)

_VARIABLE = re.compile(
    r"\$?\{\{ ?[A-Za-z_.]++ ?\}\}|\$\{[A-Za-z_][\w.]*+\}|%\(\w++\)s|%[sr]\b"
    r"|\$[A-Z]++(?:_[A-Z]++)++|\$(?:TOKEN|PASSWORD|SECRET|KEY)\b"
)
_FIELD = re.compile(
    r"\{(?:await )?[a-z_](?:[A-Za-z_.]|\d?\([a-z_]*+\))*+(?:![rs])?\}|\{\}"
    r"|<\|?/?(?:[a-z _-]{1,40}+|[A-Z _-]{1,40}+)\|?>|\[[A-Z]{3,8}\]"
)
_SCHEME = re.compile(r"(?i:bearer|basic|token)(?: |$)")
_AROUND_FIELDS = re.compile(r"(?:[a-z]{0,8}+[ .:/_-])*+")
_BLANKED = re.compile(r"\*{3,}|\.\.\.|…|[xX]{3,}|REDACTED|(?i:true|false|your[_-][a-z_-]{3,30})")
_PLACEHOLDER = re.compile(
    rf"(?:{_SCHEME.pattern})?(?:{_VARIABLE.pattern}|{_FIELD.pattern}|{_BLANKED.pattern}){_END}"
)
_VARIABLE_NAME = re.compile(r"[A-Z]++(?:_[A-Z]++)++")
_NAME_IN_WORDS = re.compile(r"\.?(?:[A-Z]{0,6}+[a-z]{2,16}+[._-]?|[A-Z]++_|[A-Z]++$|[xX]-){2,12}+")
_TEXT_TOKEN = re.compile(
    rf"(?:[A-Za-z][a-z]{{0,11}}+|\d{{1,4}}+(?:\.\d++)?(?:ms|s)?|[^\w\s]{{1,3}}){_END}"
)
_PATH = re.compile(
    rf"(?:~|\.\.?|/{_any_of('home Users root etc var run tmp usr opt srv mnt app workspace')})"
    rf"(?:/[\w.-]++)++{_END}"
)

_STATE = _any_of(
    "expired invalid missing required incorrect malformed revoked denied failed empty unset none"
    " unknown disabled enabled ok yes no"
)
_OPENER = _any_of(
    "a an the this that it its your must should cannot can could may is was has does not too if"
    " when whether to for of in at please use used optional expected field value unable permission"
    " or requires"
)
_SENTENCE = re.compile(rf"(?i:{_STATE}{_END}|(?:{_OPENER},?|\(optional\)) [\w`'\"(\[])")
_DESCRIPTION = re.compile(
    r"(?:(?:[A-Z]{1,4}+[a-z]{0,13}+){1,2}+|[a-z]{3,12}(?:ed|ing)|signature|token|user|key),?"
    r"(?: [A-Za-z][A-Za-z-]*+){2}"
)
_SMALL_NUMBER = re.compile(rf"(?:-?\d\d?|0x\w\w){_END}")
_SIGN = re.compile(r"[#>/-](?:\s|$)")
_AFTER_STRING = re.compile(
    r"""`[\s.,)]|["'`](?:[)\]]++[,:;.]?(?:\s|$)|,(?:\s|$)| [+%] |\.format\(|$)"""
)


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
        return self.operator.rstrip(" ") == ":"

    @property
    def in_statement(self) -> bool:
        return self.operator.endswith("= ") and " " in self.operator[:-1]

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
        _VARIABLE.fullmatch(value)
        or (_FIELD.fullmatch(value) and _SECRET_WORD.search(names.words(value)))
    )


def is_placeholder(value: str, place: Place) -> bool:
    if scheme := _SCHEME.match(value):
        value = value[scheme.end() :]
    if is_variable(value) or _BLANKED.fullmatch(value):
        return True
    rest, fields = _FIELD.subn("", value)
    return not place.of_password and fields > 0 and bool(_AROUND_FIELDS.fullmatch(rest))


def is_harmless_string(content: str, place: Place) -> bool:
    if len(content) > _WINDOW:
        return False
    if not place.of_password and _is_name_of_secret(content):
        is_header, is_setting = content.lower().startswith("x-"), content.isupper()
        is_type = place.after_colon and not place.quoted and _IS_CLASS.fullmatch(content)
        is_own_name = names.words(content) in names.words(place.name)
        if is_header or is_setting or is_type or is_own_name or not place.operator:
            return True
    return bool(
        is_placeholder(content, place)
        or (_VARIABLE_NAME.fullmatch(content) and content == place.name.strip("_"))
        or (place.of_text_token and _TEXT_TOKEN.fullmatch(content))
        or (len(content) <= 2 and not any(map(str.isalnum, content)))
    )


def ends_string(text: str, at: int, place: Place) -> bool:
    """Whether the quote at `at` closes the string that holds the name: `input("Password: ")`."""
    return (
        not place.quoted
        and place.line.count(text[at]) % 2 == 1
        and bool(_AFTER_STRING.match(text, at))
    )


def is_harmless(text: str, start: int, place: Place) -> bool:
    """Judges a value that is not quoted."""
    rest = text[start : start + _WINDOW]
    if (found := _PLACEHOLDER.match(rest)) and is_placeholder(found[0], place):
        return True
    if place.of_text_token and _TEXT_TOKEN.match(rest):
        return True
    if _SIGN.match(rest) or (rest.startswith("`") and ends_string(text, start, place)):
        return True
    if _PATH.match(rest) and (not place.of_password or place.name == "PWD"):
        return True
    if place.in_data:
        return False
    if place.operator.startswith((": ", "= ")) and _SENTENCE.match(rest):
        return True
    if place.in_statement and not place.of_password and _SMALL_NUMBER.match(rest):
        return True
    if place.operator == ": TypeAlias = ":
        return True
    if place.after_colon and _is_type_or_sentence(rest, place):
        return True
    if keyword := _KEYWORD.match(rest):
        return place.in_statement or not place.of_password or keyword[0] == "await "
    if call := _CALL.match(rest):
        return _is_code(rest, call["callee"], place)
    return _is_reference(rest, place)


def _is_type_or_sentence(rest: str, place: Place) -> bool:
    if _IS_TYPE.match(rest) or _GENERIC.match(rest):
        return True
    if place.line.lstrip().startswith(("def ", "async def ")) and _IS_CLASS.match(rest):
        return True
    if place.of_password or place.operator != ": " or _SCHEME.match(rest):
        return False
    if place.name.lower().endswith("authorization"):  # its first word names a scheme
        return False
    found = _IS_CLASS.match(rest)
    return bool(_DESCRIPTION.match(rest) or (found and _names_a_secret(found[0])))


def _names_a_secret(identifier: str) -> bool:
    spelled = names.words(identifier)
    return bool(_SECRET_WORD.search(spelled)) and not _MADE_UP.match(spelled)


def _is_name_of_secret(text: str) -> bool:
    """Whether the text is the name of a header, a module or a variable, such as `api-key`."""
    return bool(_NAME_IN_WORDS.fullmatch(text)) and _names_a_secret(text)


def _is_reference(rest: str, place: Place) -> bool:
    """Whether the value is a variable or an attribute."""
    if not (found := _REFERENCE.match(rest)):
        return False
    path = found["path"]
    spelled, last = names.words(path), names.words(re.split("[.>]", path)[-1])
    is_target = place.operator == " = " and _BEFORE_TARGET.fullmatch(place.line)
    if _OBJECT.match(path) or is_target or (place.in_statement and _OBJECT.match(place.name)):
        return True
    if _MADE_UP.match(spelled):
        return False
    in_list = place.quoted or rest.startswith(_AFTER_VARIABLE, found.end())
    name = names.words(place.name.rpartition(".")[2])
    if place.of_password:  # `password = password` in a settings file is a password
        is_attribute = last != spelled and place.in_statement
        return (last == name and (in_list or is_attribute)) or (
            place.in_statement and path == "value"
        )
    same_kind = last.rpartition("_")[2] == name.rpartition("_")[2]
    if not (in_list or place.in_statement):
        is_own_name = last == name and "_" in name
        return same_kind and (is_own_name or last != spelled or place.before.endswith((", ", "(")))
    if same_kind or _COMMON_VARIABLE.fullmatch(path):
        return True
    return "_" in path or "." in path or ("_" in last and _names_a_secret(last))


def _is_code(rest: str, callee: str, place: Place) -> bool:
    """Whether a call, a subscript or a bracket holds only names, and no value of its own."""
    if not _CALLEE.fullmatch(callee):
        return False
    # `Login(bob, swordfish)` and `[swordfish]` may be an object as a log prints it.
    may_be_data = not callee or ("." not in callee and callee[0].isupper())
    may_be_data |= rest[len(callee)] == "{"
    is_word = callee.isalpha() and not rest.startswith(("()", '("', "('", '["', "['"), len(callee))
    may_be_data |= is_word and place.of_password and not place.in_statement
    if not may_be_data and rest.startswith("(\n", len(callee)):
        return True  # the arguments' own lines are judged by themselves
    depth = 0
    for token in _CODE.finditer(rest, len(callee)):
        kind = token.lastgroup
        depth += (kind == "open") - (kind == "close")
        if kind == "other" or (kind == "gap" and depth == 0):
            return False
        if kind == "string" and not _is_harmless_literal(token, place):
            return False
        if kind == "name" and not _is_name(token, may_be_data, place):
            return False
        if kind == "number" and may_be_data and rest[token.start() - 1] not in "[=":
            return False
        if depth == 0 and _AT_END.match(rest, token.end()):
            return True
    goes_on = len(rest) < _WINDOW and rest.rstrip().endswith(("(", "[", "{", ","))
    return goes_on and (place.in_statement or not is_word)


def _is_harmless_literal(token: re.Match[str], place: Place) -> bool:
    """A string in code is harmless if it is what a secret is looked up by, or a key of a dict."""
    content, code = token["content"], token.string
    if _SEPARATOR.fullmatch(content) or is_placeholder(content, place):
        return True
    if _VARIABLE_NAME.fullmatch(content) and _names_a_secret(content):
        return True
    if not place.of_password and _is_name_of_secret(content):
        return True
    is_key = code.startswith(":", token.end()) and names.is_secret(content)
    before = code[max(token.start() - 40, 0) : token.start()]
    is_key |= code.startswith("getattr(") and before.count(",") == 1
    return bool(_KEY_OR_SENTENCE.fullmatch(content) and (is_key or _LOOK_UP.search(before)))


def _is_name(token: re.Match[str], may_be_data: bool, place: Place) -> bool:
    name = token["name"]
    if not _CALLEE.fullmatch(name):
        return False
    if _KEYWORD_OR_CALL.match(token.string, token.end()) or _OBJECT.match(name):
        return True
    if any(map(str.isdigit, name.rpartition(".")[2])):
        return False
    if not may_be_data or _CODE_WORD.fullmatch(name):
        return True
    if place.after_colon and token.string[0].isupper() and _IS_CLASS.fullmatch(name):
        return True  # the argument of a generic type
    if not place.in_statement:
        return False
    is_argument = token.string[0].isupper() and not place.of_password
    return is_argument or "_" in name or "." in name or _names_a_secret(name)
