"""Who may call what."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from lusser.errors import UsageError

Condition = Callable[[dict[str, Any]], Any]
Grants = Iterable[str] | Mapping[str, Condition | bool]
Granted = dict[str, list[Condition | bool]]  # for each tool, conditions of which one must hold


def names(given: Iterable[str]) -> tuple[str, ...]:
    """A tuple of names. A single string counts as one name."""
    return (given,) if isinstance(given, str) else tuple(given)


@dataclass(frozen=True, init=False)
class Principal:
    """The person or service on whose behalf a run acts, or who decides an approval."""

    id: str
    roles: frozenset[str]

    def __init__(self, id: str, roles: Iterable[str] = ()) -> None:
        if id is None or not str(id).strip():
            raise UsageError("A principal has an empty id. Give the name of a person or service.")
        object.__setattr__(self, "id", str(id))
        object.__setattr__(self, "roles", frozenset(names(roles)))


def as_principal(who: Principal | str | None) -> Principal | None:
    return who if who is None or isinstance(who, Principal) else Principal(who)


class Policy:
    """Grants tools to roles. Whatever it does not grant is denied.

    A role has a list of tool names, or a mapping from each name to True or to a condition on
    the arguments. `roles` looks up a principal's roles by id at every check, in place of those
    that the principal carries, so that a role taken away counts at once, even for a call
    that has been approved.
    """

    def __init__(
        self, grants: Mapping[str, Grants], *, roles: Callable[[str], Iterable[str]] | None = None
    ) -> None:
        if not (roles is None or (callable(roles) and not inspect.iscoroutinefunction(roles))):
            raise UsageError("roles is not a sync function. Give one from an id to its roles.")
        self._grants = {role: _conditions(role, tools) for role, tools in grants.items()}
        self._roles = roles

    def _named_tools(self) -> set[str]:
        return {tool for tools in self._grants.values() for tool in tools}

    def _granted(self, principal: Principal | None) -> Granted:
        granted: Granted = {}
        if principal is not None:
            for role in names(self._roles(principal.id)) if self._roles else principal.roles:
                for tool, condition in self._grants.get(role, {}).items():
                    if condition is not False:
                        granted.setdefault(tool, []).append(condition)
        return granted


def granted_by(policy: Policy | None, principal: Principal | None, tools: Iterable[str]) -> Granted:
    """Without a policy, all of `tools` are granted."""
    return {name: [True] for name in tools} if policy is None else policy._granted(principal)


def granted_by_all(
    policies: Iterable[Policy | None], principal: Principal | None, tools: Iterable[str]
) -> Granted:
    """Those of `tools` that every policy grants. A sub-agent cannot do more than its caller."""
    grants = [policy._granted(principal) for policy in policies if policy]
    return {
        name: _all_of([granted[name] for granted in grants])
        for name in tools
        if all(name in granted for granted in grants)
    }


def _all_of(choices: list[list[Condition | bool]]) -> list[Condition | bool]:
    """One condition from each list must hold."""
    choices = [conditions for conditions in choices if True not in conditions]

    async def holds(arguments: dict[str, Any]) -> bool:
        for conditions in choices:
            for condition in filter(callable, conditions):
                answer = condition(arguments)
                if await answer if inspect.isawaitable(answer) else answer:
                    break
            else:
                return False
        return True

    return [holds] if len(choices) > 1 else choices[0] if choices else [True]


def checked_policy(policy: Policy | None) -> Policy | None:
    if not isinstance(policy, Policy | None):
        raise UsageError("policy is not a Policy. Wrap the grants in lusser.Policy(...).")
    return policy


def _conditions(role: str, tools: Grants) -> dict[str, Condition | bool]:
    pairs = tools.items() if isinstance(tools, Mapping) else [(t, True) for t in names(tools)]
    for tool, condition in pairs:
        if not isinstance(tool, str) or not (isinstance(condition, bool) or callable(condition)):
            raise UsageError(
                f"The grants of role {role!r} are not understood. "
                "List tool names, or map each name to True or to a function of the arguments."
            )
    return dict(pairs)
