"""Says what to install for a command that needs an extra."""

from lusser.errors import LusserError
from lusser.integrations.common.extras import from_extra


def require_mcp() -> None:
    try:
        with from_extra("mcp"):
            import mcp_types  # noqa: F401
    except ImportError as error:
        raise LusserError(str(error)) from None
