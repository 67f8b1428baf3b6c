"""Checks each request's host, origin and sign-in before Streamlit sees it."""

from contextlib import suppress
from ipaddress import ip_address
from urllib.parse import parse_qs, urlsplit

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import Request
from starlette.responses import (
    HTMLResponse,
    JSONResponse,
    PlainTextResponse,
    RedirectResponse,
    Response,
)
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from lusser.errors import LusserError
from lusser_collector.client.hosts import hostname, is_address, is_loopback
from lusser_collector.errors import BadInput, Denied
from lusser_dashboard import decisions, users
from lusser_dashboard.context import PageContext
from lusser_dashboard.markup import Html, asset, el
from lusser_dashboard.prefetch import prefetch
from lusser_dashboard.settings import DashboardSettings

_MOST_FORM_BYTES = 4096
_MOST_DECISION_BYTES = 1_000_000
_DECIDE = "/decide"  # where assets/decisions.js posts
_OPEN = ("/_stcore/health", "/static/")  # need no sign-in, because they hold no data
_HEADERS = {
    # Should text ever get through as markup, the browser still fetches nothing from elsewhere.
    "content-security-policy": (
        "default-src 'self' data: blob:; style-src 'self' 'unsafe-inline'; "
        "script-src 'self' 'unsafe-inline' 'wasm-unsafe-eval'; "
        "object-src 'none'; form-action 'self'; frame-ancestors 'none'"
    ),
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
}


class AuthMiddleware:
    def __init__(self, app: ASGIApp, settings: DashboardSettings) -> None:
        self._app = app
        self._settings = settings

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        if scope["type"] == "lifespan":
            await self._app(scope, receive, send)
        elif (answer := await self._answer(scope, receive)) and scope["type"] == "websocket":
            await send({"type": "websocket.close", "code": 1008})
        else:
            await (answer or self._app)(scope, receive, send_with_headers)

    async def _answer(self, scope: Scope, receive: Receive) -> Response | None:
        """The middleware's own response, or None to pass the request on."""
        self._drop_unproven_user(scope)
        headers = Headers(scope=scope)
        if refusal := self._refusal(headers):
            return PlainTextResponse(refusal, 403)
        if scope["path"].startswith(_OPEN):
            return None
        posted = scope.get("method") == "POST"
        if posted and scope["path"] == "/sign-out":
            users.sign_out(headers)
            return RedirectResponse("/", 303)
        if posted and scope["path"] == _DECIDE:
            return await self._decide(Request(scope, receive))
        try:
            if user := await run_in_threadpool(users.identify, headers, self._settings):
                is_overview = scope["path"] == "/" and not scope["query_string"]
                if is_overview and "text/html" in headers.get("accept", ""):  # not a health check
                    prefetch(user, self._settings)
                return None
            return await self._sign_in(Request(scope, receive)) if posted else _form(None, 401)
        except LusserError as error:
            return _form(str(error), 401 if isinstance(error, Denied) else 503)

    def _drop_unproven_user(self, scope: Scope) -> None:
        """Anyone can send the proxy's header. It counts only from the proxy, and only once."""
        if name := self._settings.user_header:
            headers = MutableHeaders(scope=scope)
            peer = ip_address(scope["client"][0])
            from_proxy = any(peer in network for network in self._settings.proxies)
            if not from_proxy or len(headers.getlist(name)) > 1:
                del headers[name]

    def _refusal(self, headers: Headers) -> str | None:
        """Why the request is refused as cross-site or as DNS rebinding, or None."""
        authority = headers.get("host", "")
        if not self._answers_to(hostname(authority)):
            return (
                "The dashboard does not answer to that host name. "
                "Use localhost, or add the name with `lusser serve --allowed-host`."
            )
        with suppress(ValueError):
            if "origin" not in headers or urlsplit(headers["origin"]).netloc == authority:
                return None
        return "Other sites may not call the dashboard. A proxy must pass the Host header on."

    def _answers_to(self, host: str) -> bool:
        settings = self._settings
        if is_loopback(host) or host in settings.allowed_hosts:
            return True
        # A rebound name has no session, but its page could send the proxy's header.
        any_name = not settings.allowed_hosts and not settings.user_header
        return settings.needs_sign_in and (any_name or is_address(host))

    async def _decide(self, request: Request) -> Response:
        def decide(body: bytes | None) -> decisions.Outcome:
            if not (user := users.identify(request.headers, self._settings)):
                raise Denied("You are signed out, so nothing was recorded. Reload to sign in.")
            # Another site's page cannot send this type without the browser asking first.
            if request.headers.get("content-type") != "application/json":
                raise BadInput("A decision is sent as JSON. Use the dashboard's own buttons.")
            if body is None:
                raise BadInput("That is over 1 MB, so nothing was recorded. Shorten the result.")
            return decisions.decide(PageContext(user, self._settings), body)

        try:
            body = await _read(request, _MOST_DECISION_BYTES)
            (message, is_final), status = await run_in_threadpool(decide, body), 200
        except LusserError as error:
            message, is_final, status = str(error), False, 403 if isinstance(error, Denied) else 400
        return JSONResponse({"message": el("p", message), "is_final": is_final}, status)

    async def _sign_in(self, request: Request) -> Response:
        if (body := await _read(request, _MOST_FORM_BYTES)) is None:
            return _form("That is too long for a token. Copy it again.", 413)
        token = parse_qs(body.decode(errors="replace")).get("token", [""])[0].strip()
        key = await run_in_threadpool(users.sign_in, token, self._settings)
        # Redirect to the page that the user asked for, and never to another site.
        page = request.url.path.strip("/")
        query = f"?{request.url.query}" if request.url.query else ""
        response = RedirectResponse(f"/{page if page.isalpha() else ''}{query}", 303)
        response.set_cookie(
            users.cookie_name(request.headers),
            key,
            max_age=users.SESSION_SECONDS,
            httponly=True,
            secure=request.headers.get("origin", str(request.url)).startswith("https:"),
        )
        return response


async def _read(request: Request, most: int) -> bytes | None:
    """The body, or None if it is longer than `most`."""
    body = b""
    async for chunk in request.stream():
        if len(body := body + chunk) > most:
            return None
    return body


def _form(problem: str | None, status: int) -> Response:
    head = Html(
        '<!doctype html><html lang="en"><meta charset="utf-8"><title>Sign in · Lusser</title>'
        '<meta name="viewport" content="width=device-width"><link rel="icon" href="data:,">'
        f"<style>{asset('base.css')}</style>"
    )
    form = el(
        "form.card",
        el("h1.brand", "Lusser"),
        el("label", "Token", for_="token"),
        el("input", id="token", name="token", type="password", required="", autofocus=""),
        problem and el("p.notice.bad", problem, role="alert"),
        el("button", "Sign in"),
        el(
            "p.muted",
            "Whoever runs Lusser makes you one with ",
            el("code", "lusser token add NAME --rights read,review"),
        ),
        method="post",
    )
    return HTMLResponse(head + el("body.sign-in", form), status, {"cache-control": "no-store"})
