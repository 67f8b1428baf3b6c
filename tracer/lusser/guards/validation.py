"""The arguments must fit the tool's schema, and pass its own check."""

import json

from lusser.arguments.identity import identity
from lusser.arguments.schemas import Fault
from lusser.context.call import Call
from lusser.context.outcomes import Outcome, failed
from lusser.errors import ToolFailure
from lusser.util.values import canonical, strict_json

NOT_AS_APPROVED = (
    "These arguments no longer mean what was approved: "
    "the tool, a default or a computed value changed."
)


async def check(call: Call) -> Outcome | None:
    faults = read(call) or _convert(call, call.given)
    if faults and call.sensitive and isinstance(call.given, dict):  # One may be misspelt.
        call.sensitive = {*call.sensitive, *(call.given.keys() - call.tool._schema.properties)}
    if not faults:
        call.validated = _identity(call, call.given)
    return await _judge(call, faults)


async def check_again(call: Call) -> Outcome | None:
    return await _judge(call, renew(call))


def renew(call: Call) -> list[Fault]:
    """Convert the arguments afresh. A type's own code may then give other values than before."""
    given = json.loads(call.text)
    faults = _convert(call, given)
    if not faults and call.approval_id and _identity(call, given) != call.validated:
        return [Fault((), NOT_AS_APPROVED)]
    return faults


def read(call: Call) -> list[Fault]:
    """Make `call.given` a JSON value of our own, which the caller cannot change afterwards."""
    given = call.given
    try:
        if isinstance(given, str | bytes):
            given = json.loads(given) if given.strip() else {}
        call.text = strict_json({} if given is None else given)
        call.given = json.loads(call.text)
    except (ValueError, TypeError) as error:
        return [Fault((), f"the arguments are not valid JSON ({error}); send one JSON object")]
    except RecursionError:
        return [Fault((), "the arguments are nested too deeply")]
    if not isinstance(call.given, dict):
        return [Fault((), "the arguments must be a JSON object, with a name for each value")]
    return []


def _convert(call: Call, arguments: dict[str, object]) -> list[Fault]:
    converted = call.tool._convert(arguments)
    if isinstance(converted, list):
        return converted
    call.arguments = converted
    return []


def _identity(call: Call, given: dict[str, object]) -> str:
    try:
        arguments = call.tool._defaults | call.arguments
        return identity(arguments, given, call.tool._schema.defaults.keys())
    except TypeError:  # a default that JSON cannot carry
        return canonical(given)


async def _judge(call: Call, faults: list[Fault]) -> Outcome | None:
    if not faults and call.tool.validate is None:
        return None
    if call.name not in call.run._executor._granted(call.run._state.principal):
        # Faults would describe a tool that is not this principal's, and so would its own check.
        told = "The arguments are not valid, and you may not call this tool. Try another way."
        return failed("invalid_arguments", told) if faults else None
    if faults := faults or await _domain_faults(call):
        told = "Nothing ran. Correct the arguments and call the tool again."
        return failed("invalid_arguments", told, faults=faults)
    return None


async def _domain_faults(call: Call) -> list[Fault]:
    assert call.tool.validate
    try:
        answer = await call.driver.resolve(call.tool.validate(call.for_a_rule()))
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
