"""Reads the rules file. Whatever it does not understand is an error, as it would guard nothing."""

import difflib
import json
import tomllib
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, cast

from lusser.budget import Budget
from lusser.errors import UsageError, checked_number
from lusser.integrations.common.guard import checked_rules
from lusser.policy import names
from lusser.tools import Options

_FLAG, _NUMBER, _TEXT = "true or false", "a number", "text in quotes"
_NAMES, _TABLE, _ANY = "a list of names in quotes", "a table", "any value"
_TYPES = {_FLAG: (bool,), _NUMBER: (int, float), _TEXT: (str,), _TABLE: (dict,)}

_TOP = {
    **dict.fromkeys(("agent", "principal"), _TEXT),
    **dict.fromkeys(("allow", "deny"), _NAMES),
    **dict.fromkeys(("budget", "tools"), _TABLE),
    "idle_timeout": _NUMBER,
}
_TOOL = {
    **dict.fromkeys("irreversible needs_approval safe_to_retry polling read_only".split(), _FLAG),
    **dict.fromkeys(("timeout", "max_attempts", "approval_timeout"), _NUMBER),
    **dict.fromkeys(("sensitive", "idempotency_key"), _NAMES),
    "approver_role": _TEXT,
    "fallback": _ANY,
    "optional": _FLAG,
}
_NO_MODEL = "a proxy does not see the model"
_UNUSABLE = {
    "validate": "it is a Python function",
    **dict.fromkeys(("confidence_threshold", "approve_low_confidence"), _NO_MODEL),
    **dict.fromkeys(("max_turns", "max_tokens", "max_cost_usd"), _NO_MODEL),
}
_NO_LIMITS: dict[str, Any] = dict.fromkeys(limit.name for limit in fields(Budget))
_LIMITS = dict.fromkeys(_NO_LIMITS.keys() - _UNUSABLE.keys(), _NUMBER)
_ALIKE = 0.75  # how alike a misspelt name is to the right one
_SCALARS = ("string", "number", "integer", "boolean")


@dataclass(frozen=True, kw_only=True)
class Rules:
    agent: str | None = None
    principal: str = "mcp-client"
    allow: Collection[str] | None = None
    deny: Collection[str] = ()
    idle_timeout: float = 300.0
    budget: Budget = field(default_factory=lambda: Budget(**_NO_LIMITS))
    tools: Mapping[str, Options] = field(default_factory=dict)
    optional: Collection[str] = ()  # the tools that the server need not offer at first
    key_arguments: Mapping[str, Collection[str]] = field(default_factory=dict)

    def permits(self, tool: str) -> bool:
        return tool not in self.deny and (self.allow is None or tool in self.allow)

    def check_names(self, arguments: Mapping[str, Mapping[str, Any]]) -> None:
        """`arguments` has the schema of each argument, for each tool that the server offers."""
        for tool in (*self.tools, *(self.allow or ()), *self.deny):
            if tool not in arguments and tool not in self.optional:
                raise UsageError(
                    f"The rules name the tool {tool!r}, which the server lacks. "
                    f"{_suggestion(tool, arguments)}Correct the name, or give the tool "
                    "`optional = true` if the server offers it only at times."
                )
        for tool in self.tools.keys() & arguments.keys():
            known = arguments[tool]
            secret = [*self.tools[tool].get("sensitive", ())]
            if not _is_flat(known):  # A name may be a nested one, so only a near miss is misspelt.
                secret = [it for it in secret if difflib.get_close_matches(it, known, 1, _ALIKE)]
            for name in (*self.key_arguments.get(tool, ()), *secret):
                if name not in known:
                    raise UsageError(
                        f"The rules name the argument {name!r}, which the tool {tool!r} lacks. "
                        f"{_suggestion(name, known)}Correct the name."
                    )


def _is_flat(arguments: Mapping[str, Any]) -> bool:
    kinds = [it.get("type") if isinstance(it, dict) else None for it in arguments.values()]
    return bool(kinds) and all(kind in _SCALARS for kind in kinds)


def read_rules(path: Path) -> Rules:
    data = path.expanduser().read_bytes()
    try:
        # Windows editors add a byte order mark, or save as UTF-16.
        return _rules(tomllib.loads(data.decode(json.detect_encoding(data), "replace")))
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{path} is not valid TOML: {error}. Correct that line.") from None
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None


def _rules(document: dict[str, Any]) -> Rules:
    top = _checked(document, _TOP, "The file")
    if checked_number("idle_timeout", top.get("idle_timeout")) == 0:
        raise UsageError("idle_timeout is 0. Give a number of seconds above 0.")
    limits = _checked(top.pop("budget", {}), _LIMITS, "[budget]")
    tools, optional, key_arguments = {}, [], {}
    for tool, table in top.pop("tools", {}).items():
        if not isinstance(table, dict):
            raise UsageError(f"[tools] has the value {tool!r}. Write a table: [tools.{tool}].")
        options = _checked(table, _TOOL, f"[tools.{tool}]")
        if options.pop("optional", False):
            optional.append(tool)
        if "idempotency_key" in options:
            key_arguments[tool] = options.pop("idempotency_key")
            if not key_arguments[tool]:
                raise UsageError(f"[tools.{tool}] has an empty idempotency_key. Name an argument.")
        if "approver_role" in options:
            options.setdefault("needs_approval", True)
        tools[tool] = cast(Options, options)
    return Rules(
        **top,
        budget=Budget(**_NO_LIMITS | limits),
        tools=checked_rules(tools),
        optional=optional,
        key_arguments=key_arguments,
    )


def _checked(table: dict[str, Any], kinds: Mapping[str, str], place: str) -> dict[str, Any]:
    for key, value in table.items():
        if key in _UNUSABLE:
            raise UsageError(f"{place} has {key}, which cannot apply: {_UNUSABLE[key]}. Remove it.")
        if key not in kinds:
            advice = _suggestion(key, kinds) or f"The rules there are: {', '.join(sorted(kinds))}."
            if key in _TOP and kinds is not _TOP:
                advice = "Move it to the top of the file, above the first table."
            raise UsageError(f"{place} has the unknown rule {key!r}. {advice}".rstrip())
        if not _is(kinds[key], value):
            raise UsageError(f"{place} has {key} = {value!r:.40}. Give {kinds[key]}.")
    return {key: names(it) if kinds[key] == _NAMES else it for key, it in table.items()}


def _is(kind: str, value: Any) -> bool:
    if kind == _NAMES:
        return all(type(name) is str for name in (value if type(value) is list else [value]))
    return kind == _ANY or type(value) in _TYPES[kind]


def _suggestion(name: str, known: Collection[str]) -> str:
    return "".join(f"Did you mean {near!r}? " for near in difflib.get_close_matches(name, known, 1))
