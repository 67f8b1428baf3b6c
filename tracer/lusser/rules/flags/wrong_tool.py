from lusser.rules.flags.flag import Flag, StepFacts


def _applies(step: StepFacts) -> bool:
    unexpected = step.expected_tools is not None and step.tool not in step.expected_tools
    return step.failure == "unknown_tool" or (unexpected and not step.read_only)


FLAG = Flag(
    name="wrong_tool",
    applies=_applies,
    explanation="The task does not call for this tool.",
    summary="called a wrong tool",
    priority=2,
)
