"""The tool must exist."""

import difflib

from lusser.context.call import Call
from lusser.context.outcomes import Outcome, failed
from lusser.guards import validation

_NEAREST = 3


async def check(call: Call) -> Outcome | None:
    executor = call.run._executor
    if tool := executor.tools.get(call.name):
        call.tool, call.known, call.sensitive = tool, True, tool.sensitive
        return None
    # The model may have meant any tool, so whatever is sensitive to one is hidden.
    call.sensitive = {name for tool in executor.tools.values() for name in tool.sensitive}
    validation.read(call)
    callable_tools = list(executor._granted(call.run._state.principal))
    nearest = difflib.get_close_matches(call.name[:100], callable_tools, _NEAREST, cutoff=0)
    advice = f"The nearest are: {', '.join(nearest)}." if nearest else "You have no tools."
    return failed("unknown_tool", f"There is no tool of that name. {advice}")
