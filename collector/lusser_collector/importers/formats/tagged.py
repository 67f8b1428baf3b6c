"""What Jaeger and Zipkin have in common: short ids, microseconds, and OTLP's fields as tags.

Lusser's own exports carry nanoseconds and value types in one more tag, `lusser.otlp`. They still
lose the attributes of links and scopes, and Zipkin loses links.
"""

import re
from typing import Any

from lusser_collector.common.records import Json
from lusser_collector.errors import BadInput
from lusser_collector.importers.json_values import listed, parse_json
from lusser_collector.importers.runs import attributes
from lusser_collector.importers.value_parsing import finite
from lusser_collector.otlp.encode import to_json_attributes
from lusser_collector.otlp.tagged import ESCAPE, EXACT

_SHORT_HEX = re.compile(r"[0-9a-fA-F]+")


def padded(identifier: Any, digits: int) -> Any:
    """Both drop leading zeros, and allow trace ids of 64 bits."""
    is_hex = isinstance(identifier, str) and _SHORT_HEX.fullmatch(identifier)
    return identifier.zfill(digits) if is_hex else identifier


def nanoseconds(microseconds: Any) -> int:
    if isinstance(microseconds, str) and re.fullmatch(r"[0-9]{1,18}", microseconds):
        microseconds = int(microseconds)
    return int((finite(microseconds) or 0) * 1000)


def split_tags(tags: dict[str, Any]) -> tuple[Json | None, Json, Json]:
    """A span's resource if Lusser wrote it there, its scope, and the fields that its tags give."""
    scope = {
        part: tags.pop(f"otel.scope.{part}", None) or tags.get(f"otel.library.{part}")
        for part in ("name", "version")
    }
    for part in scope:
        tags.pop(f"otel.library.{part}", None)
    code, message = tags.pop("otel.status_code", None), tags.pop("otel.status_description", None)
    error = tags.pop("error", False)  # true in Jaeger; in Zipkin the message, which may be empty
    if error not in (False, "false"):
        code = "error"
        message = message or (None if error in (True, "true") else error)
    status = {"status": {"code": code, "message": message}}
    exact = parse_json(given) if isinstance(given := tags.pop(EXACT, None), str) else None
    if not isinstance(exact, dict):
        return None, scope, status | {"attributes": attributes(tags)}
    resource, as_json = exact.pop("resource", None), listed(exact.pop("json", None))
    values = {
        key.removeprefix(ESCAPE): parse_json(tag)
        if isinstance(tag, str) and key in as_json
        else tag
        for key, tag in tags.items()
    }
    try:
        resource = None if resource is None else {"attributes": to_json_attributes(resource)}
        return resource, scope, exact | status | {"attributes": to_json_attributes(values)}
    except (ValueError, AttributeError):
        raise BadInput(f"A span with the tag {EXACT} is damaged. Export it again.") from None
