"""What a run may spend."""

from dataclasses import dataclass, fields

from lusser.errors import checked_number


@dataclass(frozen=True, kw_only=True)
class Budget:
    """Hard limits for a whole run. None means no limit. `timeout` is in seconds."""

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
