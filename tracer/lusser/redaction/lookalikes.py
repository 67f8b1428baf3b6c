"""What stands after a secret's name and is no secret: code, a type, a placeholder or a sentence.

A value is a secret unless a rule here knows it. The rules are stricter for a password, which can be
any word, than for a token or a key, which a machine makes at random.
"""

import re

from lusser.redaction import names
from lusser.redaction.expressions import is_code, is_reference
from lusser.redaction.wording import (
    BLANKED,
    BUILT_IN_TYPE,
    CLASS,
    END,
    FIELD,
    IS_CLASS,
    RANDOM,
    SCHEME,
    SCHEMES,
    VARIABLE,
    VARIABLE_NAME,
    WINDOW,
    Place,
    any_of,
    is_name_of_secret,
    is_placeholder,
    last_word,
    names_a_secret,
)

_TYPE = rf"(?:{BUILT_IN_TYPE}\b|{CLASS})(?:\[[A-Za-z_.,|\[\]\ ]{{0,120}}\])?"
ANNOTATION = rf"{_TYPE}(?:\ \|\ {_TYPE}){{0,8}}"
_IS_TYPE = re.compile(
    rf"(?:{BUILT_IN_TYPE}|UUID){END}|{_TYPE}\) ->"
    # A bar also parts the fields of a log's line, so a union needs a member that is surely a type.
    rf"|(?:{_TYPE} \| ){{1,8}}{BUILT_IN_TYPE}(?![\w:=]| [\w:])|{BUILT_IN_TYPE}\[[^]]*+\]++ \| "
)
_IS_PARAMETER = re.compile(rf"{_TYPE}, \w++: {BUILT_IN_TYPE}\b")
_TYPE_IN_STRING = re.compile(r"(?:string|boolean|integer)\??")
_SCHEMA = re.compile(
    r"""\{(?=["']type["']: ["'](?:string|array|object|integer)\??["'])"""
    r"""(?:["'](?:type|items|title|format)["']: ["'][A-Za-z ]++\??["'](?:, )?)++\}"""
)
_GENERIC = re.compile(
    any_of("Annotated Union Required NotRequired Mapping Sequence Callable ContextVar") + r"\["
)
_KEYWORD = re.compile(r"(?:await|new|not|yield) (?=[A-Za-z_(])|lambda[ :]")

_CALL = re.compile(r"(?P<callee>(?:[A-Za-z_]\w*+(?:\??\.|::|->))*+(?:[A-Za-z_]\w*+)?)[(\[{]")
# What follows a scheme is its credential, but "token has expired" and `token or default` have none.
_SCHEME_AND_VALUE = re.compile(
    rf"{SCHEMES} ++(?!(?:[a-z]{{1,14}}+|[-+=|%#*/]{{1,2}}+)(?:[.,]?(?:\s|$)|\\))"
)
_FIRST_WORD = re.compile(rf"(?:{SCHEMES} )?[{{<$]*+[\w./+~-]*+")
_PLACEHOLDER = re.compile(
    rf"(?:{SCHEME.pattern})?(?:{VARIABLE.pattern}|{FIELD.pattern}|{BLANKED.pattern}){END}"
)
_TEXT_TOKEN = re.compile(
    rf"(?:[A-Za-z][a-z]{{0,11}}+|\d{{1,4}}+(?:\.\d++)?(?:ms|s)?|[^\w\s]{{1,3}}){END}"
)
_PATH = re.compile(
    rf"(?:~|\.\.?|/{any_of('home Users root etc var run tmp usr opt srv mnt app workspace')})"
    rf"(?:/[\w.-]++)++{END}"
)

_STATE = any_of(
    "expired invalid missing required incorrect malformed revoked denied failed empty unset none"
    " unknown disabled enabled ok yes no"
)
_OPENER = any_of(
    "a an the this that it its your must should cannot can could may is was has does not too if"
    " when whether to for of in at please use used optional expected field value unable permission"
    " or requires"
)
_SENTENCE = re.compile(rf"(?i:{_STATE}{END}|(?:{_OPENER},?|\(optional\)) [\w`'\"(\[])")
_DESCRIPTION = re.compile(
    r"(?:(?:[A-Z]{1,4}+[a-z]{0,13}+){1,2}+|[a-z]{3,12}(?:ed|ing)|signature|token|user|key),?"
    r"(?: [A-Za-z][A-Za-z-]*+){2}"
)
# In "Your token: Falcon expires soon", the value is the subject of the sentence.
_AFTER_SUBJECT = any_of("is was has had will expires expired not for to and please")
_SUBJECT = re.compile(rf"(\w++),? {_AFTER_SUBJECT}\b")
_ABOUT_A_PASSPHRASE = re.compile(rf"(?i:{_STATE}{END}|must |should |.*\b(?:passphrase|key)\b)")
_SMALL_NUMBER = re.compile(rf"(?:-?\d\d?|0x\w\w){END}")
_SIGN = re.compile(r"[#>/-](?:\s|$)|</[a-z]++>|<br ?/?>")
_AFTER_STRING = re.compile(
    r"""`[\s.,)]|["'`](?:[)\]]++[,:;.]?(?:\s|$)|,(?:\s|$)| [+%] |\.format\(|$)"""
)


def is_harmless_string(content: str, place: Place) -> bool:
    if len(content) > WINDOW:
        return False
    if not place.of_password and is_name_of_secret(content):
        is_name = names.is_secret(content)
        is_header = is_name and content.lower().startswith("x-")
        is_setting = content.isupper() and last_word(content) == last_word(place.name)
        in_list = is_name and place.before.endswith(("'", '"')) and content.isidentifier()
        is_type = place.after_colon and not place.quoted and IS_CLASS.fullmatch(content)
        is_own_name = names.words(content) in names.words(place.name)
        if is_header or is_setting or is_type or is_own_name or (in_list and not place.operator):
            return True
    return bool(
        is_placeholder(content, place)
        or (VARIABLE_NAME.fullmatch(content) and content == place.name.strip("_"))
        or (place.after_colon and _TYPE_IN_STRING.fullmatch(content))
        or (place.of_text_token and _TEXT_TOKEN.fullmatch(content) and not RANDOM.search(content))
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
    rest = text[start : start + WINDOW]
    if (found := _PLACEHOLDER.match(rest)) and is_placeholder(found[0], place):
        return True
    first_word = _FIRST_WORD.match(rest)
    if _SCHEME_AND_VALUE.match(rest) or (first_word and RANDOM.search(first_word[0])):
        return False
    if place.of_text_token and _TEXT_TOKEN.match(rest):
        return not (place.in_data and rest[0].isdigit())
    if _SIGN.match(rest) or (rest.startswith("`") and ends_string(text, start, place)):
        return True
    if rest.startswith("-}") and place.before.endswith("${"):  # `${PASSWORD:-}`
        return True
    if _PATH.match(rest) and (not place.of_password or place.name == "PWD"):
        return True
    if place.in_data:
        return False
    if place.operator.startswith((": ", "= ")) and _SENTENCE.match(rest):
        return not names.is_passphrase(place.name) or bool(_ABOUT_A_PASSPHRASE.match(rest))
    if place.in_statement and not place.of_password and _SMALL_NUMBER.match(rest):
        return True
    if place.operator == ": TypeAlias = ":
        return True
    if place.after_colon and _is_type_or_sentence(rest, place):
        return True
    if keyword := _KEYWORD.match(rest):
        return place.in_statement or not place.of_password or keyword[0] == "await "
    if call := _CALL.match(rest):
        return is_code(rest, call["callee"], place)
    return is_reference(rest, place)


def _is_type_or_sentence(rest: str, place: Place) -> bool:
    if _IS_TYPE.match(rest) or _GENERIC.match(rest) or _SCHEMA.match(rest):
        return True
    if place.line.lstrip().startswith(("def ", "async def ")) and IS_CLASS.match(rest):
        return True
    if place.of_password or place.operator != ": " or SCHEME.match(rest):
        return False
    if place.name.lower().endswith("authorization"):  # its first word names a scheme
        return False
    if (found := IS_CLASS.match(rest)) and names_a_secret(found[0]):
        return True
    if (subject := _SUBJECT.match(rest)) and not names_a_secret(subject[1]):
        return False
    return bool(_DESCRIPTION.match(rest) or _IS_PARAMETER.match(rest))
