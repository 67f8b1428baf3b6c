"""Takes secrets and personal data out of whatever is about to be recorded.

Redaction reaches into nested data, objects, and JSON inside strings. Its time is linear in the
input, except for the user's own patterns. Long values are redacted first, and then cut.

A field with a secret's name loses its value, unless the value is a JSON Schema or a model's token
beside its `logprob`. In free text the value is judged too, and stays if it looks like code, a type,
a placeholder, the rest of a sentence or a parser's token. So these real secrets stay, although
release 0.1.0 masks them:

- `connect(password=password)` and `self.password = swordfish`
- `password: $UPER_SECRET`
- a phrase after `password:` that starts with a word such as "the"
- one plain word in `TRIGGER_TOKEN=bluefox`

An argument is also secret if its tool lists it in `sensitive`, or if its schema has the format
`password` at any depth. In a refused call to such a tool, so is an unknown argument. The value is
also removed from that call's result and errors, from the steps and runs inside the call, and from
any span that its exception reaches.
"""

from functools import lru_cache

from lusser.redaction import settings
from lusser.redaction.patterns import MARK
from lusser.redaction.redactor import Redactor

__all__ = ["MARK", "Redactor", "current"]

_redactor = lru_cache(maxsize=8)(Redactor)


def current() -> Redactor:
    """The redactor that `lusser.configure` and the `LUSSER_*` variables ask for."""
    return _redactor(settings.extra_patterns(), settings.disabled_patterns())
