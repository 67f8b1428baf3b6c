"""Who runs this process."""

import getpass
from contextlib import suppress


def login() -> str | None:
    with suppress(KeyError, OSError):  # a container's user may have no name
        return getpass.getuser()
    return None


def owner_name() -> str:
    """The name that is recorded for the home's owner."""
    return login() or "owner"
