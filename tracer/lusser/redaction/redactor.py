"""Applies the patterns to text, JSON, objects and span attributes."""

import copy
import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any
from urllib.parse import quote

from lusser.redaction import addresses, assignments, names, payloads, prefilter
from lusser.redaction.patterns import BY_NAME, EMAIL, MARK, SHAPES, mask_matches
from lusser.redaction.truncation import cut_json, cut_text
from lusser.redaction.values import dumps, is_vector, to_plain
from lusser.util.fingerprints import fingerprint

_QUOTED_MARK = dumps(MARK)
_JSON_START = re.compile(r'[ \t\r\n]*+["\[{]')
_JSON_TOKEN = re.compile(r'("(?:[^"\\]++|\\.)*+")(\s*+:\s*+)?|-?\d[\d.eE+-]*+')
# What follows a name that is given as data: {"name": "pin", "value": 1} or [["pin", "1"]].
_THEN_VALUE = re.compile(r'\s*+,\s*+"[Vv]alue"\s*+:\s*+')
_THEN_SECOND = re.compile(r',\s*+(?="(?:[^"\\]++|\\.)*+"\])')
_BEFORE_PAIR = ("[[", "],[", "], [")
_JSON_NOTHING = ("null", "true", "false", '""', "[]", "{}")
# A tool's parameter that is called `password`, if its schema gives no default or example.
_SCHEMA = re.compile(
    r'\{(?=[^{}]{0,1000}"type": ?"(?:string|integer)")(?:\s*+"(?:type|title|description'
    r'|format|pattern|m(?:in|ax)Length|writeOnly)": ?(?:"(?:[^"\\]++|\\.)*+"|\w++),?)++\s*+\}'
)
_MODEL_TOKEN = re.compile(r'"(?:[^"\\]|\\.){1,24}+",\s*+"(?:logprob":|bytes":\s*+(?:\[|null))')
_DECODER = json.JSONDecoder(strict=False, parse_int=str, parse_float=str)
_SURROGATE = re.compile("[\ud800-\udfff]")
_LOOKS_AROUND = re.compile(r"(?<!\[)\^|\$|\\[AZ]|\(\?<?[=!]")
_EVERYTHING = re.compile(r"(?s).+")
_MAX_ESCAPING = 24
_LEAST_CARD = 10**12
_MAX_PASSES = 4
_MAX_HIDDEN = 1000
_SHORT = 6  # a shorter hidden value is masked only where it is a whole word


class Redactor:
    """Its output is always encodable, and redacting that output again changes nothing."""

    def __init__(
        self, extra: Iterable[re.Pattern[str]] = (), disabled: Collection[str] = ()
    ) -> None:
        self._extra = tuple(extra)
        # Such a pattern may match a string of some JSON, yet not the JSON itself.
        self._looks_around = any(_LOOKS_AROUND.search(it.pattern) for it in self._extra)
        self._shapes = [shape for shape in SHAPES if shape.name not in disabled]
        self._emails = EMAIL.name not in disabled
        self._by_name = BY_NAME not in disabled
        self._hidden: tuple[str, ...] = ()

    def text(self, text: str) -> str:
        """Redact free text. JSON stays JSON, and clean text comes back as it is."""
        return self._apply(self._redact, text)

    def value(self, value: Any, sensitive: Collection[str] = ()) -> Any:
        """A redacted copy of any object, in JSON's types."""
        plain = to_plain(value, sensitive)
        if isinstance(plain, str):
            return self.text(plain)
        if is_vector(plain) and not self._extra and not self._hidden:
            return plain
        text = dumps(plain)
        redacted = self._json_text(text)
        return plain if redacted == text else json.loads(redacted)

    def field(self, name: str, value: Any) -> Any:
        """Redact one attribute, by its name or else by its content."""
        if self._by_name and names.is_secret(name):
            return value if value is None or isinstance(value, bool) or value == "" else MARK
        if type(value) is str:
            redacted = self._apply(self._redact, value)
            return value if redacted is value or self._is_numeric_id(name, value) else redacted
        if isinstance(value, float) or value is None:
            return value
        if type(value) is int and abs(value) < _LEAST_CARD and not (self._extra or self._hidden):
            return value
        if isinstance(value, int) and value.bit_length() <= 64:
            return value if self.field(name, digits := str(value)) == digits else MARK
        return self.value(value)

    def json(self, value: Any, limit: int, sensitive: Collection[str] = ()) -> str:
        """Redacted JSON of any object, then cut to `limit` characters and marked as cut."""
        text = self._json_text(dumps(to_plain(value, sensitive, max_items=limit)))
        return text if len(text) <= limit else cut_json(json.loads(text), limit)

    def preview(self, value: Any, limit: int) -> str:
        """Any object as text for a person to read: redacted, then cut."""
        plain = to_plain(value, max_items=limit)
        text = self.text(plain) if isinstance(plain, str) else self._json_text(dumps(plain))
        return cut_text(text, limit)

    def identifier(self, text: str) -> str:
        """Redact an id so that different ids stay different."""
        redacted = self.field("id", text)
        return text if redacted == text else f"{redacted}#{fingerprint(text)}"

    def user(self, id: str) -> str:
        """Redact a user's id. An e-mail address is one user, however its letters are cased."""
        stored = self.identifier(id)
        is_address = stored != id and "@" in id and EMAIL.regex.fullmatch(id.strip())
        return self.identifier(id.strip().lower()) if is_address else stored

    def secrets_only(self) -> "Redactor":
        """A redactor that leaves e-mail addresses readable, for someone who approves a call."""
        other = copy.copy(self)
        other._shapes = [shape for shape in self._shapes if shape is not EMAIL]
        other._emails = False
        return other

    def hiding(self, arguments: Any, sensitive: Collection[str] = ()) -> "Redactor":
        """A redactor for one call, which also removes its secret arguments wherever they recur."""
        values = set(self._secrets_in(to_plain(arguments), sensitive, False))
        values -= {"", MARK}
        if not values:
            return self
        other = copy.copy(self)
        if len(values) > _MAX_HIDDEN:  # too many to look for in linear time
            other._extra = (_EVERYTHING,)
        else:
            spellings = {spelling for value in values for spelling in _spellings(value)}
            other._hidden = tuple(sorted({*self._hidden, *spellings}, key=len, reverse=True))
        return other

    def joined(self, *others: "Redactor") -> "Redactor":
        """This redactor, which also hides what the others do."""
        hidden = {value for other in others for value in other._hidden}.difference(self._hidden)
        extra = [pattern for other in others for pattern in other._extra if pattern is _EVERYTHING]
        if not hidden and not extra:
            return self
        both = copy.copy(self)
        both._hidden = tuple(sorted({*self._hidden, *hidden}, key=len, reverse=True))
        both._extra = tuple(extra[:1]) or self._extra
        return both

    def _secrets_in(self, value: Any, sensitive: Collection[str], secret: bool) -> Iterator[str]:
        if isinstance(value, dict):
            for name, item in value.items():
                named = name in sensitive or (self._by_name and names.is_secret(name))
                if secret or named or isinstance(item, dict | list):
                    yield from self._secrets_in(item, sensitive, secret or named)
        elif isinstance(value, list):
            for item in value:
                yield from self._secrets_in(item, sensitive, secret)
        elif secret and not isinstance(value, bool | None):
            yield str(value)

    def _apply(self, redact: Callable[[str, int], str], text: str) -> str:
        """Calls `redact` only where no quicker way gives the answer."""
        if len(text) < payloads.SHORTEST:
            return self._apply_whole(redact, text)
        short, removed = payloads.remove(text, self._may_match_custom)
        redacted = self._apply_whole(redact, short)
        return text if redacted == short else payloads.restore(redacted, removed)

    def _apply_whole(self, redact: Callable[[str, int], str], text: str) -> str:
        if prefilter.may_hold_secret(text) or self._may_match_custom(text):
            return redact(text, 0)
        if "@" in text and self._emails:
            return addresses.mask_in_place(text) or redact(text, 0)
        return text

    def _suspect(self, text: str) -> bool:
        return "@" in text or prefilter.may_hold_secret(text) or self._may_match_custom(text)

    def _may_match_custom(self, text: str) -> bool:
        return bool(self._extra or self._hidden) and (
            self._looks_around
            or "\\" in text
            or any(pattern.search(text) for pattern in self._extra)
            or any(value in text for value in self._hidden)
        )

    def _is_numeric_id(self, name: str, text: str) -> bool:
        return text.isdigit() and names.is_id(name) and self._mask_custom(text) == text

    def _json_text(self, text: str) -> str:
        return self._apply(lambda text, depth: self._mask_json(_encodable(text), depth), text)

    def _redact(self, text: str, depth: int) -> str:
        if depth > _MAX_ESCAPING:
            return MARK
        text = _encodable(text)
        # A mask makes new word edges, at which another secret may start.
        for _ in range(_MAX_PASSES):
            if text not in self._hidden and _is_json(text):
                return self._mask_json(text, depth)
            masked = self._mask_text(text)
            if masked == text or not self._suspect(masked):
                return masked
            text = masked
        return MARK

    def _mask_text(self, text: str) -> str:
        text = self._mask_custom(text)
        shapes = [shape for shape in self._shapes if prefilter.may_hold(shape, text)]
        for shape in shapes:
            if shape.spans_words:
                text = shape.mask(text)
        if self._by_name:
            text = assignments.mask_assignments(text)
        for shape in shapes:
            if not shape.spans_words:
                text = shape.mask(text)
        return text

    def _mask_custom(self, text: str) -> str:
        """Skips existing [REDACTED] marks, which a user's pattern might otherwise match."""
        for value in self._hidden:
            if value in text:
                text = MARK.join(_hide(value, part) for part in text.split(MARK))
        for pattern in self._extra:
            text = MARK.join(mask_matches(pattern, part) for part in text.split(MARK))
        return text

    def _mask_json(self, text: str, depth: int) -> str:
        """Rewrites only the tokens that hold a secret, so the rest stays byte for byte."""
        pieces, copied, position, name = [], 0, 0, ""
        masked_names: dict[str, int] = {}
        while token := _JSON_TOKEN.search(text, position):
            position = token.end()
            quoted, is_name = token[1], token[2]
            old = _unquote(quoted) if quoted else token[0]
            new = old
            if self._suspect(old) and not self._is_numeric_id(name, old):
                new = self._redact(old, depth + 1)
            if new != old:
                # Masked keys are numbered, or two addresses would become one key.
                if is_name and new != _encodable(old):
                    number = masked_names.setdefault(old, len(masked_names) + 1)
                    new = self._redact(f"{new}#{number}", depth + 1)
                pieces += [text[copied : token.start()], dumps(new if quoted else MARK)]
                copied = token.end(1) if quoted else position
            if is_name:
                name = old
            value_at = position if is_name else value_named_by(text, *token.span())
            secret = value_at and self._by_name and (names.is_secret(old) or names.is_secret(new))
            if secret and not _is_nothing_secret(old, text, value_at):
                pieces += [text[copied:value_at], _QUOTED_MARK]
                copied = position = _DECODER.raw_decode(text, value_at)[1]
        return "".join([*pieces, text[copied:]])


def value_named_by(text: str, start: int, end: int) -> int:
    """Where the value starts, if this string of some JSON is the name of one. Otherwise 0."""
    follower = _THEN_VALUE.match(text, end) or (
        text.endswith(_BEFORE_PAIR, 0, start) and _THEN_SECOND.match(text, end)
    )
    return follower.end() if follower else 0


def _is_nothing_secret(name: str, text: str, value_at: int) -> bool:
    return text.startswith(_JSON_NOTHING, value_at) or bool(
        _SCHEMA.match(text, value_at) or (name == "token" and _MODEL_TOKEN.match(text, value_at))
    )


def _is_json(text: str) -> bool:
    if not _JSON_START.match(text):
        return False
    try:
        _DECODER.decode(text)
    except (ValueError, RecursionError):
        return False
    return True


def _unquote(quoted: str) -> str:
    return _DECODER.decode(quoted) if "\\" in quoted else quoted[1:-1]


def _encodable(text: str) -> str:
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def _spellings(value: str) -> set[str]:
    """The value as it would show in a message, a repr, JSON and a URL."""
    value = _encodable(value)
    in_url = quote(value, safe="")
    return {value, repr(value)[1:-1], json.dumps(value)[1:-1], in_url, in_url.replace("%20", "+")}


def _hide(value: str, text: str) -> str:
    if len(value) >= _SHORT:
        return text.replace(value, MARK)
    return re.sub(rf"(?<![^\W_]){re.escape(value)}(?![^\W_])", MARK, text)
