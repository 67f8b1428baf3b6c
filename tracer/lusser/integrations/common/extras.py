"""Says what to install when a framework is missing, or is a release that Lusser cannot guard."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.metadata import version

from lusser.errors import UsageError


@contextmanager
def from_extra(extra: str) -> Iterator[None]:
    """Wraps a framework's imports. A missing framework and an outdated one give the same error.

    Each extra has the name of its framework's package.
    """
    try:
        yield
    except ImportError as error:
        raise type(error)(
            f"This integration needs a recent {extra} ({error}). "
            f"Run: pip install --upgrade {extra}",
            name=error.name,
        ) from error


def require_internals(package: str, present: Mapping[str, bool]) -> None:
    """Raise if the framework has changed a private member that the adapter needs."""
    if missing := [name for name, is_there in present.items() if not is_there]:
        raise UsageError(
            f"Lusser cannot guard {package} {version(package)}, which has changed "
            f"{' and '.join(missing)}. Upgrade Lusser, or install an earlier {package}."
        )
