"""The flags that mark a step as worth a look. To add one, write its file and list it here."""

from lusser.rules.flags import failed_step, loop, low_confidence, wrong_tool
from lusser.rules.flags.flag import Flag, StepFacts

__all__ = ["FLAGS", "Flag", "StepFacts", "flag_names", "flags_of"]

# By name, in the order in which steps, runs and reports list them.
FLAGS: dict[str, Flag] = {
    flag.name: flag
    for flag in (
        low_confidence.FLAG,
        failed_step.FLAG,
        loop.FLAG,
        wrong_tool.FLAG,
    )
}


def flags_of(step: StepFacts) -> list[str]:
    return [name for name, flag in FLAGS.items() if flag.applies(step)]


def flag_names(conjunction: str) -> str:
    """For help texts, as in "a, b or c"."""
    *others, last = FLAGS
    return f"{', '.join(others)} {conjunction} {last}"
