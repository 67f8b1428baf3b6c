"""OTLP attributes as plain, redacted JSON."""

import base64
import math
from collections.abc import Sequence
from typing import Any

from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue

from lusser.redaction import Redactor
from lusser_collector.dialects import IDENTIFIERS
from lusser_collector.errors import BadInput
from lusser_collector.records import Json

MAX_DEPTH = 24
MAX_CHARACTERS = 4 * 1024 * 1024
TOO_DEEP = f"an attribute is corrupt or nested more than {MAX_DEPTH} deep; send it as JSON text"
CUT = f"an attribute of over {MAX_CHARACTERS:,} characters was cut; send a reference instead"


class Attributes(dict[bytes, tuple[str, Any]]):
    """Reads encoded key-value pairs, each distinct one once: most repeat within a request."""

    def __init__(self, redactor: Redactor | None) -> None:
        self._redactor = redactor
        self.redacted: set[bytes] = set()
        self.cut = False
        self._keys: dict[str, str] = {}

    def read(self, encoded: Sequence[bytes]) -> Json:
        # Protobuf slices a repeated field in half the time that it takes to iterate over one.
        return dict(map(self.__getitem__, encoded[:]))

    def __missing__(self, encoded: bytes) -> tuple[str, Any]:
        pair = KeyValue.FromString(encoded)
        key, holder = pair.key, pair.value
        value = holder.string_value or plain(holder)
        if self._redactor:
            exact = value
            if key in IDENTIFIERS and isinstance(value, str):
                value = self._redactor.identifier(value)
            else:
                value = self._redactor.field(key, value)
            key = self._keys.get(key) or self._keys.setdefault(key, self._redactor.text(key))
            if value != exact:
                self.redacted.add(encoded)
        if len(encoded) > MAX_CHARACTERS and self._redactor:
            value, self.cut = self._redactor.preview(value, MAX_CHARACTERS), True
        self[encoded] = result = (key, value)
        return result


def plain(holder: AnyValue, depth: int = 0) -> Any:
    if depth > MAX_DEPTH:
        raise BadInput(TOO_DEEP)
    match kind := holder.WhichOneof("value"):
        case "int_value" | "bool_value" | "string_value":
            return getattr(holder, kind)
        case "double_value":
            number = holder.double_value
            return number if math.isfinite(number) else str(number)  # JSON has no NaN
        case "array_value":
            return [plain(item, depth + 1) for item in holder.array_value.values]
        case "kvlist_value":
            return {pair.key: plain(pair.value, depth + 1) for pair in holder.kvlist_value.values}
        case "bytes_value":
            try:  # as text where it is text, so that a secret in it can be seen and removed
                return holder.bytes_value.decode()
            except UnicodeDecodeError:
                return base64.b64encode(holder.bytes_value).decode()
    return None
