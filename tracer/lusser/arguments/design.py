"""Finds what makes a set of tools hard for a model to use."""

import json
import re
from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import Any, Protocol

MOST_TOOLS = 20
FEWEST_WORDS = 4
MOST_WORDS_SHARED = 0.8
DEEPEST_NESTING = 3
_TYPING = {"type", "enum", "const", "$ref", "anyOf", "oneOf", "allOf"}


class DescribedTool(Protocol):
    name: str
    description: str
    sensitive: tuple[str, ...]

    @property
    def schema(self) -> dict[str, Any]: ...


def design_faults(tools: Sequence[DescribedTool]) -> Iterator[str]:
    if len(tools) > MOST_TOOLS:
        yield (
            f"There are {len(tools)} tools, and models choose badly among more than {MOST_TOOLS}. "
            "Split them between agents, or grant each role only a few."
        )
    for tool in tools:
        yield from (f"Tool {tool.name!r} {fault}" for fault in _faults(tool))
    described = [(tool.name, words) for tool in tools if (words := set(_words(tool)))]
    for (one, its), (other, others) in combinations(described, 2):
        if len(its & others) >= MOST_WORDS_SHARED * len(its | others):
            yield (
                f"Tools {one!r} and {other!r} have near-identical descriptions. "
                "Merge them, or say in each when to use it and not the other."
            )


def _faults(tool: DescribedTool) -> Iterator[str]:
    if len(words := _words(tool)) < FEWEST_WORDS:
        fault = "too thin a description" if words else "no description"
        yield f"has {fault}. Say what it does and when to use it."
    schema = tool.schema
    for name, part in schema.get("properties", {}).items():
        if not (isinstance(part, dict) and _TYPING & part.keys()):
            yield f"has an untyped argument, {name!r}. Give it a type, so that it can be checked."
    for name in tool.sensitive:
        if json.dumps(name) not in json.dumps(schema):
            yield f"lists {name!r} as sensitive, but has no such argument. Check the spelling."
    if _nests_deeper(schema, schema, DEEPEST_NESTING, frozenset()):
        yield f"nests objects more than {DEEPEST_NESTING} deep. Flatten its arguments."


def _words(tool: DescribedTool) -> list[str]:
    """Chinese and Japanese have no spaces, so each of their characters counts."""
    return re.findall(r"[\u3040-\u9fff]|[^\W\u3040-\u9fff]+", tool.description.lower())


def _nests_deeper(part: Any, root: Any, levels: int, followed: frozenset[str]) -> bool:
    if not isinstance(part, dict):
        return False
    if isinstance(reference := part.get("$ref"), str):
        section, _, name = reference.removeprefix("#/").partition("/")
        target = root.get(section, {}).get(name)
        return reference in followed or _nests_deeper(target, root, levels, followed | {reference})
    inside = [part.get("items"), *(p for k in ("anyOf", "oneOf", "allOf") for p in part.get(k, ()))]
    if any(_nests_deeper(inner, root, levels, followed) for inner in inside):
        return True
    if "properties" not in part:
        return False
    fields = part["properties"].values()
    return levels == 0 or any(_nests_deeper(field, root, levels - 1, followed) for field in fields)
