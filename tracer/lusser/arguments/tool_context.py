"""What a running tool may know of its call."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

from lusser.errors import DeadlineExceeded
from lusser.policy import Principal


@dataclass(frozen=True)
class ToolContext:
    """What a tool can ask for, by annotating a parameter with this class. No model sees it."""

    run_id: str
    principal: Principal | None
    idempotency_key: str | None
    """The same for every repeat of the call: pass it to the remote service."""
    attempt: int
    _time_left: Callable[[], float] = field(repr=False)

    @property
    def time_left(self) -> float | None:
        """Seconds until the deadline, or None if there is none."""
        left = self._time_left()
        return None if left == math.inf else max(left, 0)

    def check_deadline(self) -> None:
        """Raise TimeoutError if the time is up. A sync tool cannot be stopped any other way."""
        if self._time_left() <= 0:
            raise DeadlineExceeded("The deadline has passed.")
