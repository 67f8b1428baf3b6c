"""Fits a tool's name and schema to what the model APIs accept. Validation uses the originals."""

import re
import zlib
from collections.abc import Collection
from typing import Any

Json = dict[str, Any]

_NOT_IN_A_NAME = re.compile(r"[^A-Za-z0-9_-]")
_LONGEST_NAME = 64
_CHOICES = ("anyOf", "oneOf", "allOf")
_HOLDS_SCHEMAS = (*_CHOICES, "items", "prefixItems", "additionalProperties")
_HOLDS_NAMED_SCHEMAS = ("properties", "patternProperties", "$defs", "definitions")


def api_name(name: str) -> str:
    """A changed name ends in a checksum, so that `a.b`, `a/b` and `a_b` stay three tools."""
    if 0 < len(name) <= _LONGEST_NAME and not _NOT_IN_A_NAME.search(name):
        return name
    checksum = f"_{zlib.crc32(name.encode(errors='replace')):08x}"
    return _NOT_IN_A_NAME.sub("_", name)[: _LONGEST_NAME - len(checksum)] + checksum


def own_name(name: str, names: Collection[str]) -> str:
    """The one of `names` that a model means, or else `name` as it is."""
    if name in names:
        return name
    return next((own for own in names if api_name(own) == name), name)


def as_object_schema(schema: Json) -> Json:
    """OpenAI and Anthropic take only an object with `properties` at the top, and no choice."""
    merged = _merged(schema, schema, ())
    top = {k: v for k, v in schema.items() if k not in (*_CHOICES, "$ref", "not", "enum", "const")}
    top |= {"type": "object", "properties": merged["properties"]}
    return top | {"required": merged["required"]} if merged["required"] else top


def _merged(schema: Any, root: Json, followed: tuple[str, ...]) -> Json:
    """The properties of a schema and of all its branches, and those that every case requires."""
    if not isinstance(schema, dict):
        return {"properties": {}, "required": []}
    always = [_merged(branch, root, followed) for branch in schema.get("allOf", ())]
    if (reference := schema.get("$ref")) and reference not in followed:
        always.append(_merged(_target(root, reference), root, (*followed, reference)))
    cases = [_merged(it, root, followed) for key in _CHOICES[:2] for it in schema.get(key, ())]
    options: dict[str, list[Any]] = {}
    for branch in always + cases:
        for name, option in branch["properties"].items():
            if option not in options.setdefault(name, []):
                options[name].append(option)
    required = [*schema.get("required", ()), *(name for it in always for name in it["required"])]
    if cases:
        required += [n for n in cases[0]["required"] if all(n in it["required"] for it in cases)]
    properties = {name: _any_of(found) for name, found in options.items()}
    return {
        "properties": properties | schema.get("properties", {}),
        "required": [*dict.fromkeys(required)],
    }


def _target(root: Any, reference: str) -> Any:
    for key in reference.split("/")[1:]:
        root = root.get(key) if isinstance(root, dict) else None
    return root


def _any_of(schemas: list[Any]) -> Any:
    return {"anyOf": schemas} if len(schemas) > 1 else schemas[0] if schemas else {}


def with_items(schema: Any) -> Any:
    """OpenAI refuses an array unless `items` is one schema, which a tuple's is not."""
    if isinstance(schema, list):
        return [with_items(branch) for branch in schema]
    if not isinstance(schema, dict):
        return schema
    schema = dict(schema)
    for key in schema.keys() & _HOLDS_SCHEMAS:
        schema[key] = with_items(schema[key])
    for key in schema.keys() & _HOLDS_NAMED_SCHEMAS:
        schema[key] = {name: with_items(inner) for name, inner in schema[key].items()}
    kinds = schema.get("type")
    is_array = "array" in kinds if isinstance(kinds, list) else kinds == "array"
    if is_array and not isinstance(schema.get("items"), dict):
        if isinstance(schema.get("items"), list):  # how drafts before 2020 wrote a tuple
            schema["prefixItems"] = schema["items"]
        members = schema.get("prefixItems", [])
        schema["items"] = _any_of([it for at, it in enumerate(members) if it not in members[:at]])
    return schema
