"""Whether the value after a secret's name is code: a variable, an attribute or a call."""

import re

from lusser.redaction import names
from lusser.redaction.wording import (
    BUILT_IN_TYPE,
    END,
    IS_CLASS,
    MADE_UP,
    SECRET_WORD,
    VARIABLE_NAME,
    WINDOW,
    Place,
    any_of,
    is_name_of_secret,
    is_placeholder,
    last_word,
    names_a_secret,
)

_PHRASE = re.compile(r"(?:^|_)(?:this_is|is_(?:an?|the|not)|my|your|our)_")
_WORD = r"(?:[a-z]{1,5}+\d\d?(?=_)|[a-z]{1,16}+|[A-Z]{1,16}+)"
_IDENTIFIER = (
    rf"_{{0,2}}(?:{_WORD}(?:_{_WORD})*+_{{0,2}}|[A-Za-z][a-z]{{1,15}}+(?:[A-Z][a-z]{{2,15}}+)*+)"
)
_REFERENCE = re.compile(rf"[*&$]?(?P<path>{_IDENTIFIER}(?:(?:\??\.|->){_IDENTIFIER})*)!?{END}")
_AFTER_VARIABLE = (",", ")", ";", " }", " or ", " if ")
_OBJECT = re.compile(
    any_of(r"self this cls process\.env os settings config args") + r"(?:\.|->)(?!is\.)"
)
_MEMBER = re.compile(r"[A-Z][a-z]++(?:\.[A-Z][A-Za-z_]++)++")  # of a class, as in `Keyword.Type`
_INSTANCE = ("self.", "this.", "cls.")
_BEFORE_TARGET = re.compile(r"\s*+(?:(?:[a-z_]\w*+, )++|[\w.]++\[)")  # `a, pin = b`, `a[pin] = b`
_CALLEE = re.compile(
    r"(?!.*\d[A-Za-z]+\d)(?:[._?:>-]*+(?:[A-Z]{0,8}+[a-z]{2,16}+|[A-Z]++(?![a-z])|(?<![^\W_])[a-z]"
    r"(?![A-Z]))\d{0,5}+)*+_*+"
)
_CODE = re.compile(
    r"""(?P<string>[bfr]?(?P<quote>\\*+["'`])(?P<content>.*?)(?P=quote))"""
    r"|(?P<gap>(?:\s|\\++[nrt]|[,=:*+/|<>-]|\.\.\.)++)|(?P<name>\.?[A-Za-z_][\w.]*+)"
    r"|(?P<number>\d++(?!\w))|(?P<open>[(\[{])|(?P<close>[)\]}])|(?P<other>.)"
)
_KEYWORD_OR_CALL = re.compile(r"[(\[]|=(?![=)\]}])")
_GENERIC_CLASS = re.compile(r"[A-Z][\w.]*+\[")
_AT_END = re.compile(END)
_TAKES_A_NAME = r"(?i:get|pop|env|expect|input|prompt|cast|\.(?:encode|decode|startswith|endswith))"
_NAMING_KEYWORD = any_of("name key alias errors encoding help description")
_SIZE_KEYWORD = re.compile(r"(?:length|size|bytes|timeout)=$")
_LOOK_UP = re.compile(rf"(?:[\w)\]]\[|{_TAKES_A_NAME}\w*+\(\s*+|\b{_NAMING_KEYWORD}=)$")
_SEPARATOR = re.compile(r"(?:\W|\\[nrt]){0,2}")
_KEY_OR_SENTENCE = re.compile(r"[A-Za-z_ .,:/|\[\]-]*+|utf-?8|latin-?1")
_CODE_WORD = re.compile(
    rf"{BUILT_IN_TYPE}|{any_of('True False true false null self this if else for in is not or')}"
    rf"|{any_of('and await lambda user username')}"
)

_COMMON_VARIABLE = re.compile(
    any_of("value val name key data result self request response item token auth credentials?")
)


def is_reference(rest: str, place: Place) -> bool:
    """Whether the value is a variable or an attribute."""
    if not (found := _REFERENCE.match(rest)):
        return False
    path = found["path"]
    spelled, last = names.words(path), names.words(re.split("[.>]", path)[-1])
    is_target = place.operator == " = " and bool(_BEFORE_TARGET.fullmatch(place.line))
    in_list = place.quoted or rest.startswith(_AFTER_VARIABLE, found.end())
    is_target = is_target and (last != spelled or "_" in path or place.line[0].isspace())
    if is_target or (place.in_statement and place.name.startswith(_INSTANCE)):
        return True
    if _PHRASE.search(spelled):
        return False
    if _OBJECT.match(path):
        is_own = path.startswith(_INSTANCE) and (in_list or place.in_statement)
        return is_own or not place.of_password or bool(SECRET_WORD.search(last))
    if MADE_UP.match(spelled):
        return False
    name = names.words(place.name.rpartition(".")[2])
    if place.of_password:  # `password = password` in a settings file is a password
        is_attribute = last != spelled and place.in_statement
        return (last == name and (in_list or is_attribute)) or (
            place.in_statement and path == "value"
        )
    same_kind = last_word(last) == last_word(name)
    if not (in_list or place.in_statement):
        is_own_name = last == name and "_" in name
        return same_kind and (is_own_name or last != spelled or place.before.endswith((", ", "(")))
    if last == name or len(path) == 1 or _COMMON_VARIABLE.fullmatch(path):
        return True
    if place.may_be_in_parser and _MEMBER.fullmatch(path):
        return True
    if place.starts_line and place.in_statement and last == spelled and not path.isupper():
        return False
    if last != spelled and any(map(_COMMON_VARIABLE.fullmatch, path.split("."))):
        return True
    return same_kind or ("_" in spelled and names_a_secret(spelled))


def is_code(rest: str, callee: str, place: Place) -> bool:
    """Whether a call, a subscript or a bracket holds only names, and no value of its own."""
    if not _CALLEE.fullmatch(callee):
        return False
    # `Login(bob, swordfish)` and `[swordfish]` may be an object as a log prints it.
    may_be_data = not callee or ("." not in callee and callee[0].isupper())
    may_be_data &= not rest.startswith("().", len(callee))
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
        if kind == "number" and not _is_size(token, may_be_data):
            return False
        if depth == 0 and _AT_END.match(rest, token.end()):
            return True
    goes_on = len(rest) < WINDOW and rest.rstrip().endswith(("(", "[", "{", ","))
    return goes_on and (place.in_statement or not is_word)


def _is_harmless_literal(token: re.Match[str], place: Place) -> bool:
    """A string in code is harmless if it is what a secret is looked up by, or a key of a dict."""
    content, code = token["content"], token.string
    if _SEPARATOR.fullmatch(content) or is_placeholder(content, place):
        return True
    if VARIABLE_NAME.fullmatch(content) and names_a_secret(content):
        return True
    if not place.of_password and is_name_of_secret(content):
        return True
    is_key = code.startswith(":", token.end()) and names.is_secret(content)
    before = code[max(token.start() - 40, 0) : token.start()]
    is_key |= code.startswith("getattr(") and before.count(",") == 1
    return bool(_KEY_OR_SENTENCE.fullmatch(content) and (is_key or _LOOK_UP.search(before)))


def _is_size(token: re.Match[str], may_be_data: bool) -> bool:
    """Whether a number in code is an index or a length."""
    before = token.string[: token.start()]
    if len(token[0]) > 2:
        return len(token[0]) <= 4 and bool(_SIZE_KEYWORD.search(before))
    return not may_be_data or before.endswith(("[", "="))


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
    if place.after_colon and _GENERIC_CLASS.match(token.string) and IS_CLASS.fullmatch(name):
        return True
    if not place.in_statement:
        return False
    is_argument = token.string[0].isupper() and not place.of_password
    return is_argument or "_" in name or "." in name or names_a_secret(name)
