"""Posts JSON to a webhook. Its URL is its password, so no message repeats it."""

from collections.abc import Mapping
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError
from urllib.request import HTTPRedirectHandler, Request, build_opener

from lusser_collector.common.rendering import to_json
from lusser_collector.errors import BadInput, Unavailable

_TIMEOUT = 10


class WebhookError(Unavailable):
    def __init__(self, message: str, status: int | None = None, retry_after: int = 0) -> None:
        super().__init__(message)
        self.status, self.retry_after = status, retry_after


class _NoRedirects(HTTPRedirectHandler):
    """Following one turns the POST into a GET, which would succeed with nothing delivered."""

    def redirect_request(self, *args: Any, **kwargs: Any) -> None:
        return None


def post_json(url: str, body: Any, headers: Mapping[str, str] | None = None) -> None:
    if not url.lower().startswith(("http://", "https://")):
        raise BadInput("The webhook is not a URL. Give one that starts with https:// or http://.")
    sent = {"Content-Type": "application/json", "User-Agent": "lusser", **(headers or {})}
    try:
        request = Request(url, to_json(body).encode(errors="replace"), sent)
        build_opener(_NoRedirects).open(request, timeout=_TIMEOUT).close()
    except HTTPError as error:
        error.close()
        wait = error.headers.get("Retry-After", "").strip()[:9]
        told = f"The webhook answered {error.code}. Check its URL."
        raise WebhookError(told, error.code, int(wait) if wait.isdecimal() else 0) from None
    except OSError as error:
        reason = getattr(error, "reason", error)
        raise WebhookError(f"The webhook cannot be reached ({reason}). Check its URL.") from None
    except (ValueError, HTTPException):
        told = "The webhook's URL, or its answer, is not HTTP. Check the URL."
        raise WebhookError(told) from None
