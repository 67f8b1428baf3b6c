"""Lusser's law: the reliability of a chain is the product of its steps' reliabilities."""

from lusser.errors import UsageError


def compound_success_rate(per_step_accuracy: float, num_steps: int) -> float:
    """The chance, from 0 to 1, that `num_steps` independent steps all succeed."""
    if not 0 <= per_step_accuracy <= 1:
        raise UsageError(f"per_step_accuracy is {per_step_accuracy}. Give a number from 0 to 1.")
    if not num_steps >= 0:
        raise UsageError(f"num_steps is {num_steps}. Give a count of 0 or more.")
    return float(per_step_accuracy**num_steps)
