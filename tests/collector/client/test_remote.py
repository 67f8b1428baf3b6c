"""What the client takes from its surroundings, and when it sends a request again."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from lusser_collector.client.remote import Client
from lusser_collector.errors import Unavailable
from lusser_collector.server.tokens import Tokens
from tests.collector.server.harness import in_thread
from tests.collector.server.test_exporters import self_signed


@pytest.fixture
def server():
    """Answers with each of `statuses` in turn, and lists the requests in `seen`."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            web.seen.append((self.path, self.headers["Authorization"]))
            self.send_response(web.statuses.pop(0))
            self.send_header("Location", "/elsewhere")
            self.end_headers()
            self.wfile.write(b"{}")

    with HTTPServer(("127.0.0.1", 0), Handler) as web:
        web.url, web.seen = f"http://127.0.0.1:{web.server_port}", []
        threading.Thread(target=web.serve_forever, args=[0.01], daemon=True).start()
        yield web
        web.shutdown()


def test_a_login_in_netrc_is_never_sent(server, tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text("machine 127.0.0.1 login ana password sesame")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    server.statuses = [200, 200]
    for token in ("token", None):
        Client(server.url, token).ask("/a", {})
    assert server.seen == [("/a", "Bearer token"), ("/a", None)]


def test_only_a_503_is_sent_again_and_no_redirect_is_followed(server):
    server.statuses = [503, 200, 500, 307]
    assert Client(server.url).ask("/a", {}) == {}
    for status in (500, 307):
        with pytest.raises(Unavailable, match=f"HTTP {status}"):
            Client(server.url).ask("/b", {})
    assert [path for path, _ in server.seen] == ["/a", "/a", "/b", "/b"]


def test_a_proxy_is_used_for_another_machine(server, monkeypatch):
    monkeypatch.setenv("http_proxy", server.url)
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    server.statuses = [200]
    Client("http://collector.invalid").ask("/a", {})
    assert server.seen == [("http://collector.invalid/a", None)]


def test_tls_is_verified_against_ssl_cert_file(home, tmp_path, monkeypatch):
    cert, key = self_signed(tmp_path)
    token = Tokens(home).add("ana", ["read"])
    with in_thread(home, tls_cert=cert, tls_key=key) as collector:
        client = Client(collector.http_url, token)
        with pytest.raises(Unavailable, match="certificate verify failed"):
            client.whoami()
        monkeypatch.setenv("SSL_CERT_FILE", str(cert))
        assert client.whoami()["name"] == "ana"
