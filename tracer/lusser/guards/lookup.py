"""The tool must exist."""

import difflib

from lusser.context.call import Call
from lusser.context.outcomes import Outcome, failed

_NEAREST = 3


async def check(call: Call) -> Outcome | None:
    if call.known:
        return None
    # The model may have meant any tool, so whatever is sensitive to one is hidden.
    call.arguments.sensitive = {name for tool in call.run.tools.values() for name in tool.sensitive}
    call.arguments.read()
    callable_tools = list(call.run.granted())
    nearest = difflib.get_close_matches(call.name[:100], callable_tools, _NEAREST, cutoff=0)
    advice = f"The nearest are: {', '.join(nearest)}." if nearest else "You have no tools."
    return failed("unknown_tool", f"There is no tool of that name. {advice}")
