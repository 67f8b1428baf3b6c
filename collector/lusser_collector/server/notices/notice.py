"""A notice, and how users' text is made safe for one."""

import html
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Literal, get_args
from urllib.parse import quote, urlencode
from uuid import uuid4

from lusser import redaction
from lusser_collector.common.records import Json
from lusser_collector.common.rendering import to_json

Kind = Literal["approval", "unknown_outcome", "completion", "tool", "pattern", "quiet", "sql"]
KINDS: tuple[Kind, ...] = get_args(Kind)

_LONGEST_QUOTE = 300  # characters
_LONGEST_FIELD = 4000


@dataclass(frozen=True)
class Notice:
    kind: Kind | Literal["test"]
    status: Literal["firing", "resolved"]
    key: str  # the same when it fires and when it is resolved
    text: str  # Users' text is in it only through `quoted`.
    page: str  # the dashboard's path and query
    fields: Json = field(default_factory=dict)

    def payload(self, dashboard_url: str | None) -> Json:
        url = dashboard_url and dashboard_url.rstrip("/") + self.page
        return {
            "text": f"{self.text}\n{url}" if url else self.text,
            "id": uuid4().hex,
            "kind": self.kind,
            "status": self.status,
            "key": self.key,
            "at": datetime.now(UTC).isoformat(timespec="seconds"),
            "url": url,
            **self.fields,
        }


# A check is given its memory, which is saved as JSON. It updates the memory for a notice just
# before it yields that notice, so that its caller may stop after any one.
Check = Callable[[Json], Iterator[Notice]]


def page(path: str, **parameters: object) -> str:
    given = {name: value for name, value in parameters.items() if value is not None}
    return f"/{path}?{urlencode(given, doseq=True, quote_via=quote, errors='replace')}"


def quoted(value: object) -> str:
    """Redacted, on one line and as code, so that it cannot mention anyone, link or format."""
    text = redaction.current().preview(value, _LONGEST_QUOTE)
    text = "".join(filter(str.isprintable, " ".join(text.split()))).replace("`", "'")
    text = re.sub(r"@|:(?=//)|(?<=www)\.", "\\g<0>\N{ZERO WIDTH SPACE}", text)
    return f"`{html.escape(text, quote=False) or ' '}`"


def redacted(value: Any) -> Any:
    """For a field. A value that is too long becomes the start of its JSON."""
    redactor = redaction.current()
    whole = redactor.value(value)
    return (
        whole if len(to_json(whole)) <= _LONGEST_FIELD else redactor.preview(value, _LONGEST_FIELD)
    )
