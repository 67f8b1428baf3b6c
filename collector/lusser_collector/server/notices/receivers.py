"""Where notices go."""

import base64
import hashlib
import re
from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import SplitResult, unquote, urlsplit

from lusser_collector.common.records import Json
from lusser_collector.common.webhooks import post_json
from lusser_collector.errors import BadInput
from lusser_collector.server.notices.notice import KINDS


@dataclass(frozen=True)
class Receiver:
    label: str  # the scheme and the host, which are safe to show
    id: str  # stands for the whole URL in the home's files
    kinds: frozenset[str]
    url: str = field(repr=False)
    headers: dict[str, str] = field(repr=False)

    def post(self, payload: Json) -> None:
        post_json(self.url, payload, self.headers)


def read_receiver(given: str) -> Receiver:
    """From `URL#kinds=a,b&Header=value`. Errors never quote the URL, which is a password."""
    parts = split_url(given, "A URL for notices")
    options = dict(_option(text) for text in parts.fragment.split("&") if text)
    kinds = frozenset(map(str.strip, options.pop("kinds", ",".join(KINDS)).split(",")))
    if not kinds <= {*KINDS}:
        raise BadInput(f"A URL for notices names an unknown kind. Choose from {', '.join(KINDS)}.")
    if parts.username:
        login = f"{unquote(parts.username)}:{unquote(parts.password or '')}".encode()
        options.setdefault("authorization", f"Basic {base64.b64encode(login).decode()}")
    host = parts.netloc.rpartition("@")[2]
    url = parts._replace(netloc=host, fragment="").geturl()
    id = hashlib.sha256(f"{url} {sorted(kinds)}".encode()).hexdigest()[:16]
    return Receiver(f"{parts.scheme}://{host}", id, kinds, url, options)


def split_url(url: str, what: str) -> SplitResult:
    with suppress(ValueError):
        parts = urlsplit(url.strip())
        is_plain = re.fullmatch(r"[!-~]+", parts._replace(fragment="").geturl())
        if is_plain and parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return parts
    raise BadInput(f"{what} is not usable. Write it like https://example.com/path, with no blanks.")


def _option(text: str) -> tuple[str, str]:
    name, equals, value = (unquote(part).strip() for part in text.partition("="))
    if not (equals and re.fullmatch(r"[\w-]+", name, re.ASCII) and re.fullmatch("[ -~]*", value)):
        raise BadInput(
            "An option of a URL for notices is neither `kinds` nor a header. "
            "Write them like URL#kinds=approval,sql&Authorization=Bearer%20TOKEN."
        )
    return name.lower(), value
