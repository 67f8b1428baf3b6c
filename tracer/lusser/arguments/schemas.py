"""Checking arguments against JSON Schema."""

import functools
import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from lusser.errors import UsageError

_CLASS_OR_ESCAPE = re.compile(r"\\.|\[(?:\\.|[^\\\]])*\]", re.DOTALL)
_DASH_BESIDE_CLASS = re.compile(r"(\\[wdsWDS])-(?!\])|(?<![\[^])-(?=\\[wdsWDS])|\\.", re.DOTALL)
_UNICODE = {
    r"\w": r"\p{Word}",
    r"\W": r"\P{Word}",
    r"\d": r"\p{Nd}",
    r"\D": r"\P{Nd}",
    r"\s": r"\p{White_Space}",
    r"\S": r"\P{White_Space}",
}
_COMBINING = ("allOf", "anyOf", "oneOf", "$ref", "if", "dependentSchemas")


class Fault(NamedTuple):
    path: tuple[str | int, ...]
    problem: str

    def __str__(self) -> str:
        place = ".".join(map(str, self.path))
        # Not a colon: redaction would take what follows "password:" for a secret.
        return f"{place} - {self.problem}" if place else self.problem


class Schema:
    """A tool's parameters. Unknown arguments are faults unless the schema makes room for them."""

    def __init__(self, name: str, schema: Mapping[str, Any]) -> None:
        import jsonschema_rs

        self.allows_unicode = False
        """Whether a pattern may also be read as Python reads it, where "é" is a word character."""
        try:
            self.json: dict[str, Any] = json.loads(json.dumps(schema))
            self._validator = validator_for(_closed(self.json))
        except (ValueError, TypeError, AttributeError, jsonschema_rs.ReferencingError) as error:
            raise UsageError(
                f"The schema of tool {name!r} cannot be used ({describe(error)}). "
                "Give valid JSON Schema, with every $ref inside it."
            ) from None
        properties = self.json.get("properties", {}).items()
        self.properties = {key: part if isinstance(part, dict) else {} for key, part in properties}
        self.defaults = {
            key: part["default"] for key, part in self.properties.items() if "default" in part
        }

    def faults(self, arguments: dict[str, Any]) -> list[Fault]:
        try:
            if self._validator.is_valid(arguments):
                return []
            validator = self._unicode_validator if self.allows_unicode else self._validator
            errors = validator.iter_errors(arguments)
            return [fault for error in errors for fault in self._explain(error)]
        except ValueError:
            return [Fault((), "the arguments are nested too deeply, or hold broken Unicode")]

    def convert(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """JSON Schema counts 3.0 as an integer, which a handler would not expect."""
        for name, value in arguments.items():
            if type(value) is float and self.properties.get(name, {}).get("type") == "integer":
                arguments[name] = int(value)
        return arguments

    @functools.cached_property
    def _unicode_validator(self) -> Any:
        with suppress(ValueError):  # The wider classes can make a pattern too large to compile.
            plain = _with_patterns(_closed(self.json), _with_plain_dashes)
            return validator_for(_with_patterns(plain, _with_unicode_classes))
        return self._validator

    def _explain(self, error: Any) -> Iterator[Fault]:
        path, kind = tuple(error.instance_path), error.kind
        if kind.name == "required":
            wanted = {} if path else self.properties.get(kind.property, {})
            shape = {key: wanted[key] for key in ("type", "enum") if key in wanted}
            hint = f"; give {json.dumps(shape)}" if shape else ""
            yield Fault((*path, kind.property), f"required, but missing{hint}")
        elif kind.name in ("additionalProperties", "unevaluatedProperties"):
            hint = "" if path else f"; the arguments are: {', '.join(self.properties) or 'none'}"
            for name in kind.unexpected:
                yield Fault((*path, name), f"unknown argument{hint}")
        elif kind.name == "enum":  # The library's message names only the first few.
            yield Fault(path, f"must be one of {json.dumps(kind.options, default=str)}")
        elif kind.name in ("anyOf", "oneOf") and getattr(kind, "context", None):
            ways = (
                " and ".join(
                    str(Fault(fault.path[len(path) :], fault.problem))
                    for inner in way
                    for fault in self._explain(inner)
                )
                for way in kind.context
            )
            yield Fault(path, f"must fit one of these forms: {'; or '.join(filter(None, ways))}")
        else:
            yield Fault(path, error.message)


def validator_for(schema: dict[str, Any]) -> Any:
    import jsonschema_rs

    # Masked, because a fault must not repeat a value that may be secret.
    plain = _with_patterns(schema, _with_plain_dashes)
    return jsonschema_rs.validator_for(plain, offline=True, mask="the value")


def describe(error: Exception) -> str:
    """Why a schema cannot be used, and where in it."""
    return str(Fault(tuple(getattr(error, "instance_path", ())), str(error).splitlines()[0]))


def passwords(schema: Any) -> Iterator[str]:
    """The names, at any depth, of what has the format `password`, as a `SecretStr` does."""
    for part in _parts(schema):
        if isinstance(properties := part.get("properties"), dict):
            for name, field in properties.items():
                inside = _parts(field, stop_at="properties")
                if any(inner.get("format") == "password" for inner in inside):
                    yield name


def _with_patterns(schema: Any, rewrite: Callable[[str], str]) -> Any:
    if isinstance(schema, list):
        return [_with_patterns(part, rewrite) for part in schema]
    if not isinstance(schema, dict):
        return schema
    data = ("const", "enum")
    mended = {key: it if key in data else _with_patterns(it, rewrite) for key, it in schema.items()}
    if isinstance(pattern := schema.get("pattern"), str):
        mended["pattern"] = rewrite(pattern)
    if isinstance(by_name := mended.get("patternProperties"), dict):
        mended["patternProperties"] = {rewrite(name): part for name, part in by_name.items()}
    return mended


def _with_unicode_classes(pattern: str) -> str:
    return re.sub(r"\\.", lambda found: _UNICODE.get(found[0], found[0]), pattern)


def _with_plain_dashes(pattern: str) -> str:
    r"""JavaScript reads the dash of `[\w-.]` as itself, where the validator sees a broken range."""
    return _CLASS_OR_ESCAPE.sub(lambda it: _DASH_BESIDE_CLASS.sub(_escape_dash, it[0]), pattern)


def _escape_dash(found: re.Match[str]) -> str:
    return f"{found[1] or ''}\\-" if found[1] or found[0] == "-" else found[0]


def _parts(schema: Any, stop_at: str | None = None) -> Iterator[dict[str, Any]]:
    if isinstance(schema, dict):
        yield schema
        schema = [part for keyword, part in schema.items() if keyword != stop_at]
    for part in schema if isinstance(schema, list) else ():
        yield from _parts(part, stop_at)


def _closed(schema: dict[str, Any]) -> dict[str, Any]:
    if "additionalProperties" in schema or "unevaluatedProperties" in schema:
        return schema
    if any(keyword in schema for keyword in _COMBINING):
        return {**schema, "unevaluatedProperties": False}
    if "properties" not in schema:
        return schema
    declared = dict.fromkeys(schema.get("required", ()), True) | schema["properties"]
    return {**schema, "properties": declared, "additionalProperties": False}
