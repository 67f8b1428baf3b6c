"""Takes secrets and personal data out of whatever is about to be recorded."""

from functools import lru_cache

from lusser.redaction import settings
from lusser.redaction.patterns import MARK
from lusser.redaction.redactor import Redactor

__all__ = ["MARK", "Redactor", "current"]

_redactor = lru_cache(maxsize=8)(Redactor)


def current() -> Redactor:
    """The redactor that `lusser.configure` and the `LUSSER_*` variables ask for."""
    return _redactor(settings.extra_patterns(), settings.disabled_patterns())
