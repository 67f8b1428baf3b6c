"""Gets spans from the agent to the spool or to remote endpoints.

What writes and sends them is imported with the first run, which keeps `import lusser` quick.
"""

import logging
from typing import TYPE_CHECKING

from lusser.util import forks

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import TracerProvider

__all__ = ["flush", "provider"]


def provider(service_name: str | None = None) -> "TracerProvider":
    """Lusser's own always-on provider, for the current settings.

    `service_name` is used unless the user has set one.
    """
    with forks.starting:
        from lusser.telemetry import providers

        return providers.provider(service_name)


def flush() -> None:
    """Once this returns, every finished span survives the process being killed. Never raises."""
    try:
        with forks.starting:
            from lusser.telemetry import providers

        providers.flush()
    except Exception:
        logging.getLogger("lusser").exception("Spans could not be flushed.")
