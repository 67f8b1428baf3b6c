"""JSON request bodies, checked field by field."""

from datetime import UTC, datetime
from types import UnionType
from typing import Any

from lusser_collector import quick_json
from lusser_collector.errors import BadInput

_KINDS: dict[object, str] = {
    str: "text",
    bool: "true or false",
    int: "a whole number",
    list: "a list",
    list | dict: "a list or object",
}


def parse_json(body: bytes) -> Any:
    try:
        return quick_json.loads(body or b"{}")
    except ValueError as error:
        raise BadInput(f"The body is not JSON ({error}). Send JSON in UTF-8.") from None


class Fields:
    """An object with no fields but the named ones: a misspelt field is not silently dropped."""

    def __init__(self, given: Any, what: str, *names: str) -> None:
        if not isinstance(given, dict) or given.keys() - {*names}:
            raise BadInput(f"{what} must be a JSON object with only these: {', '.join(names)}.")
        self._given = given
        self._what = what

    def get(self, name: str, kind: type | UnionType) -> Any:
        return None if self._given.get(name) in (None, "") else self.need(name, kind)

    def need(self, name: str, kind: type | UnionType) -> Any:
        value = self._given.get(name)
        if not isinstance(value, kind) or value == "":
            raise BadInput(f"{self._what} needs `{name}` as {_KINDS[kind]}.")
        return value

    def time(self, name: str) -> datetime | None:
        if not (text := self.get(name, str)):
            return None
        try:
            time = datetime.fromisoformat(text)
            return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)
        except (ValueError, OverflowError):
            raise BadInput(f"{self._what} needs `{name}` like 2026-01-31T09:00:00Z.") from None
