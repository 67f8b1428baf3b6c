"""The base of every error that is meant for a person."""


class LusserError(Exception):
    """Its message is one line that names the cause and the next step."""
