"""What can be checked of a schema that has faults, as other software's schemas often do."""

import json
from collections.abc import Mapping
from typing import Any

from lusser.arguments.schemas import describe, validator_for
from lusser.util.values import to_json

_MOST_FAULTS = 100
_CLOSING = ("additionalProperties", "unevaluatedProperties")


def checkable(schema: Mapping[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """The schema without the parts that the validator refuses, and why it refuses each.

    A fault that has no place, such as a reference that leads nowhere, stays in the schema.
    """
    import jsonschema_rs

    usable, faults = json.loads(to_json(schema)), []
    for _ in range(_MOST_FAULTS):
        try:
            validator_for(usable)
        except (ValueError, jsonschema_rs.ReferencingError) as error:
            if _remove(usable, list(getattr(error, "instance_path", ()))):
                faults.append(describe(error))
                continue
        break
    return usable, faults


def _remove(schema: dict[str, Any], path: list[str | int]) -> bool:
    """Remove the keyword at `path`, so that the schema allows more than before."""
    while path and isinstance(path[-1], int):
        path.pop()
    holders: list[Any] = [schema]
    try:
        for step in path[:-1]:
            holders.append(holders[-1][step])
        del holders[-1][path[-1]]
    except (LookupError, TypeError):
        return False
    if path[-2:-1] == ["properties"]:  # The argument stays, and may be anything.
        holders[-1][path[-1]] = {}
    elif path[-2:-1] == ["patternProperties"]:  # Nothing can tell which names it allowed.
        holders[-2] |= dict.fromkeys(_CLOSING, True)
    return True
