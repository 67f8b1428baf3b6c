"""What a run may spend."""

from dataclasses import dataclass, fields

from lusser.errors import checked_number


@dataclass(frozen=True, kw_only=True)
class Budget:
    """Hard limits for a whole run. None means no limit.

    At a limit, `Run.call` raises `RunStopped` with the limit's name as its `reason`, and so does
    every later call.

    Attributes:
        max_calls: Calls, including refused ones. Traced and recorded steps do not count.
        max_retries: Retries of all tools and model requests together.
        max_same_call: Calls of one tool with the same arguments, unless the tool is `polling`.
        max_failures_in_a_row: Failed calls in a row.
        max_denials_in_a_row: Failures in a row that are `permission_denied` or `approval_rejected`.
        max_turns: Model requests that were answered.
        max_tokens: The tokens of those requests.
        max_cost_usd: Their cost. A request with no known price or token count stops the run.
        timeout: Seconds, except those spent waiting for a person.
    """

    max_calls: int | None = 100
    max_retries: int | None = 10
    max_same_call: int | None = 10
    max_failures_in_a_row: int | None = None
    max_denials_in_a_row: int | None = None
    max_turns: int | None = None
    max_tokens: int | None = None
    max_cost_usd: float | None = None
    timeout: float | None = None

    def __post_init__(self) -> None:
        for limit in fields(self):
            checked_number(limit.name, getattr(self, limit.name))


def exceeds(amount: float, limit: float | None) -> bool:
    return limit is not None and amount > limit
