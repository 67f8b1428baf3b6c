"""Host, origin and sign-in, before Streamlit sees a request."""

import pytest
from starlette.responses import PlainTextResponse
from starlette.testclient import TestClient
from starlette.websockets import WebSocket, WebSocketDisconnect

from lusser import LusserError
from lusser_collector.server.tokens import Tokens
from lusser_dashboard import users
from lusser_dashboard.middleware import AuthMiddleware
from lusser_dashboard.settings import read_settings


async def inside(scope, receive, send):
    if scope["type"] == "http":
        await PlainTextResponse("inside")(scope, receive, send)
    else:
        await WebSocket(scope, receive, send).accept()


@pytest.fixture
def middleware(monkeypatch):
    """A client that calls the middleware in this process. No socket is opened."""

    def with_settings(peer="127.0.0.1", **settings):
        for name, value in settings.items():
            monkeypatch.setenv(f"LUSSER_{name.upper()}", value)
        app = AuthMiddleware(inside, read_settings())
        return TestClient(app, base_url="http://localhost:8501", client=(peer, 50000))

    return with_settings


def streams(client, **headers):
    try:
        with client.websocket_connect("ws://localhost:8501/_stcore/stream", headers=headers):
            return True
    except WebSocketDisconnect:
        return False


def test_loopback_needs_no_sign_in_and_loads_nothing_from_elsewhere(middleware):
    response = middleware().get("/")

    assert response.text == "inside"
    assert "default-src 'self'" in response.headers["content-security-policy"]
    assert streams(middleware(), origin="http://localhost:8501")


def test_only_an_admitted_browser_that_asks_for_the_overview_starts_its_work(
    middleware, monkeypatch
):
    started, browser = [], {"accept": "text/html,*/*"}
    monkeypatch.setattr(
        "lusser_dashboard.middleware.prefetch", lambda *given: started.append(given)
    )

    middleware().get("/")
    middleware().get("/runs", headers=browser)
    middleware().get("/?version=v2", headers=browser)
    assert not started
    middleware().get("/", headers=browser)
    assert len(started) == 1
    assert middleware(require_token="1").get("/", headers=browser).status_code == 401
    assert len(started) == 1


@pytest.mark.parametrize(
    "headers",
    [
        {"host": "other.test"},
        {"host": "localhost.other.test:8501"},
        {"host": "["},
        {"origin": "http://other.test"},
        {"origin": "http://localhost:3000"},
        {"origin": "null"},
        {"origin": "http://["},
    ],
)
def test_other_hosts_and_origins_are_refused(middleware, headers):
    assert middleware().get("/", headers=headers).status_code == 403
    assert not streams(middleware(), **headers)


def test_an_allowed_host_name_makes_everyone_sign_in(middleware):
    client = middleware(allowed_hosts="lusser.test")

    assert client.get("/", headers={"host": "lusser.test"}).status_code == 401
    assert client.get("/").status_code == 401
    assert client.get("/", headers={"host": "other.test"}).status_code == 403


def test_signing_in_and_out(middleware, home):
    token = Tokens(home).add("ada", ["read"])
    client = middleware(require_token="1")
    assert client.get("/media/runs.csv").status_code == 401
    assert not streams(client)

    response = client.post("/run?run=a%26b", data={"token": f" {token}\n"})

    assert (response.text, response.url.raw_path) == ("inside", b"/run?run=a%26b")
    cookie = response.history[0].headers["set-cookie"]
    assert "HttpOnly" in cookie
    assert token not in cookie
    assert streams(client)
    assert client.post("/sign-out").status_code == 401
    assert not streams(client, cookie=cookie.partition(";")[0])


def test_a_session_ends_with_its_time(middleware, home, monkeypatch):
    monkeypatch.setattr(users, "SESSION_SECONDS", -1)
    key = users.sign_in(Tokens(home).add("ada", ["read"]), read_settings())

    assert not streams(middleware(require_token="1"), cookie=f"lusser_session_8501={key}")


def test_sign_in_leads_to_no_other_site(middleware, home):
    token = Tokens(home).add("ada", ["read"])
    response = middleware(require_token="1").post(
        "http://localhost:8501//other.test", data={"token": token}, follow_redirects=False
    )

    assert response.headers["location"] == "/"


def test_tokens_that_cannot_sign_in(middleware, home):
    client = middleware(require_token="1")
    for token, told in (
        ("", "not known"),
        ("lusser_wrong é", "not known"),
        ("x" * 5000, "too long"),
        (Tokens(home).add("agent", ["send"]), "no right to read"),
    ):
        assert told in client.post("/", data={"token": token}).text
    assert not client.cookies


def test_a_user_header_counts_only_from_the_proxy(middleware):
    settings = {"user_header": "X-User", "trusted_proxies": "127.0.0.2"}
    named, proxy = {"x-user": "ada"}, middleware("127.0.0.2", **settings)

    assert proxy.get("/", headers=named).text == "inside"
    assert proxy.get("/").status_code == 401
    assert proxy.get("/", headers=[("x-user", "eve"), ("x-user", "ada")]).status_code == 401
    assert proxy.get("/", headers=named | {"host": "other.test"}).status_code == 403
    assert middleware("127.0.0.1", **settings).get("/", headers=named).status_code == 401


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("LUSSER_TRACE_URL", "javascript:{trace_id}"),
        ("LUSSER_TRACE_URL", "http://localhost:16686"),
        ("LUSSER_TRUSTED_PROXIES", "the proxy"),
    ],
)
def test_a_bad_setting_is_named(name, value, monkeypatch):
    monkeypatch.setenv(name, value)
    with pytest.raises(LusserError, match=name):
        read_settings()
