"""The identity of a call's arguments: equal for a repeat, and different for any other call."""

import dataclasses
from collections.abc import Mapping, Set
from datetime import date, time
from decimal import Decimal
from enum import Enum
from typing import Any
from uuid import UUID

from lusser.util.values import canonical

_SCALARS = {str, int, float, bool, type(None)}
_EXACT = (*_SCALARS, Decimal, date, time, UUID, Enum)
_NOT_GIVEN: Any = object()


def identity(arguments: dict[str, Any], given: dict[str, Any], defaulted: Set[str]) -> str:
    """Canonical JSON of converted arguments. Those `defaulted` have a default in the schema."""
    if _SCALARS.issuperset(map(type, arguments.values())) and arguments == given:  # the usual case
        return canonical(arguments)
    if not given.keys() <= arguments.keys():  # The arguments were given under aliases.
        return canonical(given)
    return canonical(
        {
            name: _meaning(value, given.get(name, _NOT_GIVEN))
            for name, value in arguments.items()
            if name in given or name in defaulted or _is_empty(value)
        }
    )


def _meaning(value: Any, given: Any) -> Any:
    """`value`, which was converted from the JSON `given`, in a form that `canonical` can write.

    Left out is a default that is made afresh, such as a uuid, which would make each repeat a new
    call. An object that cannot be taken apart stands as it was given, since its `str` may hold
    an address, or be the same for two different ones.
    """
    if isinstance(value, _EXACT) or given is _NOT_GIVEN:
        return value
    if isinstance(given, list):
        if isinstance(value, list | tuple) and len(value) == len(given):
            return [*map(_meaning, value, given)]
        if isinstance(value, Set):
            return [item for _, item in sorted({canonical(item): item for item in given}.items())]
    elif isinstance(given, dict) and (fields := _fields(value, given)) is not None:
        return {name: _meaning(item, given.get(name, _NOT_GIVEN)) for name, item in fields.items()}
    return given


def _fields(value: Any, given: dict[str, Any]) -> dict[str, Any] | None:
    """The fields of an object, under the names that the caller uses for them."""
    if isinstance(value, Mapping):
        same_names = given.keys() <= value.keys() or value.keys() <= given.keys()
        return {name: value[name] for name in given if name in value} if same_names else None
    if hasattr(type(value), "model_fields"):
        declared = type(value).model_fields
        if declared.keys() == {"root"}:
            return None
        fresh = {n for n in declared if declared[n].default_factory} - value.model_fields_set
        aliases = {n: it for n in declared if isinstance(it := declared[n].validation_alias, str)}
        return {aliases.get(n, n): item for n, item in value if n not in fresh or _is_empty(item)}
    if dataclasses.is_dataclass(value):
        found = {field.name: field for field in dataclasses.fields(value) if field.init}
        items = {name: getattr(value, name) for name in found}
        made = {
            name
            for name, item in items.items()
            if not (name in given or _is_empty(item) or item is found[name].default)
        }
        if given.keys() <= found.keys() or not made:  # Otherwise one may be given under an alias.
            return {n: it for n, it in items.items() if not (n in made and _has_factory(found[n]))}
    return None


def _has_factory(field: "dataclasses.Field[Any]") -> bool:
    by_pydantic = getattr(field.default, "default_factory", None)
    return field.default_factory is not dataclasses.MISSING or by_pydantic is not None


def _is_empty(item: Any) -> bool:
    return isinstance(item, list | dict | set | tuple) and not item
