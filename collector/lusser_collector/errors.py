"""What can go wrong between a caller and the store."""

from lusser.errors import LusserError


class BadInput(LusserError):
    """The request is at fault, and sending it again cannot help."""


class Denied(BadInput):
    """The collector does not know the token, or the token lacks the right."""


class Unavailable(LusserError):
    """The store cannot do this now. Nothing was kept, so the request can be sent again."""


class HomeBusy(Unavailable):
    """Another process holds the home's lock."""
