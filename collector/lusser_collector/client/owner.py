"""Who runs this process."""

import getpass
from contextlib import suppress


def login() -> str | None:
    # A container's user may have no name, and on Windows getpass then fails to import pwd.
    with suppress(KeyError, OSError, ImportError):
        return getpass.getuser()
    return None


def owner_name() -> str:
    """The name that is recorded for the home's owner."""
    return login() or "owner"
