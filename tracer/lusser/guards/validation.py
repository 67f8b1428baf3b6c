"""The arguments must fit the tool's schema, and pass its own check."""

import json

from lusser.arguments.identity import identity
from lusser.arguments.schemas import Fault
from lusser.context.call import Call
from lusser.context.outcomes import Outcome, failed
from lusser.errors import ToolFailure
from lusser.util.values import canonical

NOT_AS_APPROVED = (
    "These arguments no longer mean what was approved: "
    "the tool, a default or a computed value changed."
)


async def check(call: Call) -> Outcome | None:
    arguments = call.arguments
    faults = arguments.read() or _convert(call, arguments.given)
    if faults and arguments.sensitive and isinstance(arguments.given, dict):
        # An argument that the tool does not declare may be a sensitive one, misspelt.
        undeclared = arguments.given.keys() - call.tool._schema.properties
        arguments.sensitive = {*arguments.sensitive, *undeclared}
    if not faults:
        arguments.validated = _identity(call, arguments.given)
    return await _refusal(call, faults)


async def check_again(call: Call) -> Outcome | None:
    return await _refusal(call, renew(call))


def renew(call: Call) -> list[Fault]:
    """Convert the arguments afresh. A type's own code may then give other values than before."""
    given = json.loads(call.arguments.text)
    faults = _convert(call, given)
    if not faults and call.approval_id and _identity(call, given) != call.arguments.validated:
        return [Fault((), NOT_AS_APPROVED)]
    return faults


def _convert(call: Call, arguments: dict[str, object]) -> list[Fault]:
    converted = call.tool._convert(arguments)
    if isinstance(converted, list):
        return converted
    call.arguments.converted = converted
    return []


def _identity(call: Call, given: dict[str, object]) -> str:
    try:
        arguments = call.tool._defaults | call.arguments.converted
        return identity(arguments, given, call.tool._schema.defaults.keys())
    except TypeError:  # a default that JSON cannot carry
        return canonical(given)


async def _refusal(call: Call, faults: list[Fault]) -> Outcome | None:
    if not faults and call.tool.validate is None:
        return None
    if call.name not in call.run.granted():
        # The faults, or the tool's own check, would reveal a tool that this principal may not call.
        told = "The arguments are not valid, and you may not call this tool. Try another way."
        return failed("invalid_arguments", told) if faults else None
    if faults := faults or await _domain_faults(call):
        told = "Nothing ran. Correct the arguments and call the tool again."
        return failed("invalid_arguments", told, faults=faults)
    return None


async def _domain_faults(call: Call) -> list[Fault]:
    assert call.tool.validate
    try:
        answer = await call.driver.resolve(call.tool.validate(call.fresh_arguments()))
    except (ToolFailure, ValueError) as error:
        answer = str(error) or False
    if answer is None or answer is True:
        return []
    if answer is False:
        return [Fault((), "the tool's own check refused these arguments")]
    if not isinstance(answer, str | list | tuple):
        raise TypeError("validate must answer None, a bool, a message or a list of messages.")
    problems = [answer] if isinstance(answer, str) else answer
    return [Fault((), str(problem)) for problem in problems if problem]
