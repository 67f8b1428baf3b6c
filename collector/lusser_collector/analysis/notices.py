"""The result of a check, for a pull request or a chat room."""

import re
from collections.abc import Mapping, Sequence
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError
from urllib.request import HTTPRedirectHandler, Request, build_opener

from lusser_collector.common.rendering import to_json
from lusser_collector.errors import BadInput, Unavailable

GateRows = Sequence[Mapping[str, Any]]

_TIMEOUT = 10


def passed(gates: GateRows) -> bool:
    return all(gate["passed"] for gate in gates)


def markdown(gates: GateRows) -> str:
    names = [_literal(gate["gate"]) for gate in gates]
    width = max(map(len, names))
    lines = [
        f"### Lusser check: {'passed' if passed(gates) else 'FAILED'}",
        "",
        f"| {'Gate':{width}} | Result   | Detail |",
        f"|-{'-' * width}-|----------|--------|",
    ]
    for name, gate in zip(names, gates, strict=True):
        result = "pass" if gate["passed"] else "**FAIL**"
        lines.append(f"| {name:{width}} | {result:8} | {_literal(gate['detail'])} |")
    return "\n".join(lines)


def _literal(text: str) -> str:
    """A task's name must not become a link, an image, a tag or a mention."""
    text = re.sub(r"[\\`*\[\]|~]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.split()))
    text = text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return re.sub(r"@|:(?=//)|(?<=www)\.", "\\g<0>\N{ZERO WIDTH SPACE}", text)


class _NoRedirects(HTTPRedirectHandler):
    """Following one turns the POST into a GET, which would succeed with nothing delivered."""

    def redirect_request(self, *args: Any, **kwargs: Any) -> None:
        return None


def post(url: str, gates: GateRows) -> None:
    # A webhook's URL is its password, so no message repeats it.
    if not url.lower().startswith(("http://", "https://")):
        raise BadInput("The webhook is not a URL. Give one that starts with https:// or http://.")
    body = to_json({"text": markdown(gates), "passed": passed(gates), "gates": gates}).encode()
    try:
        request = Request(url, body, {"Content-Type": "application/json"})
        build_opener(_NoRedirects).open(request, timeout=_TIMEOUT).close()
    except HTTPError as error:
        error.close()
        raise Unavailable(f"The webhook answered {error.code}. Check its URL.") from None
    except OSError as error:
        reason = getattr(error, "reason", error)
        raise Unavailable(f"The webhook cannot be reached ({reason}). Check its URL.") from None
    except (ValueError, HTTPException):
        raise Unavailable("The webhook's URL, or its answer, is not HTTP. Check the URL.") from None
