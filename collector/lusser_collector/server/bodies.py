"""JSON request bodies, checked by msgspec."""

from typing import Any, ClassVar, Self

import msgspec

from lusser_collector.common import quick_json
from lusser_collector.errors import BadInput


def parse_json(body: bytes) -> Any:
    try:
        return quick_json.loads(body or b"{}")
    except ValueError as error:
        raise BadInput(f"The body is not JSON ({error}). Send JSON in UTF-8.") from None


class Body(msgspec.Struct, forbid_unknown_fields=True):
    """A route's fields. A misspelt field is refused, and empty text counts as null."""

    usage: ClassVar[str]  # the fields in words, for the error message

    @classmethod
    def check(cls, given: Any) -> Self:
        if isinstance(given, dict):
            given = {name: None if value == "" else value for name, value in given.items()}
        try:
            return msgspec.convert(given, cls)
        except (msgspec.ValidationError, UnicodeError) as error:
            raise BadInput(f"{error}. Send a JSON object with only these: {cls.usage}.") from None
