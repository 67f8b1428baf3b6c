"""Says what to install when a framework is missing."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def from_extra(extra: str) -> Iterator[None]:
    """Around a framework's imports. A version too old to have a name fails the same way."""
    try:
        yield
    except ImportError as error:
        raise type(error)(
            f"This integration needs the extra {extra!r} ({error}). "
            f'In Lusser\'s folder, run: pip install ".[{extra}]"',
            name=error.name,
        ) from error
