import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from lusser_collector.server.notices import notifier
from tests.collector.server.harness import wait_until


class Webhook(ThreadingHTTPServer):
    """A receiver on loopback, which answers with `status` and keeps what it accepts."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/T0/secret-path"
        self.status, self.posts, self.headers, self.refused = 200, [], [], 0

    def wait_for(self, count):
        wait_until(lambda: len(self.posts) >= count)
        return self.posts[count - 1]

    def states(self):
        return [(post["kind"], post["status"], post["approval"]["id"]) for post in self.posts]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if (status := self.server.status) == 200:
            self.server.headers.append(self.headers)
            self.server.posts.append(body)
        else:
            self.server.refused += 1
        self.send_response(status)
        self.end_headers()

    def log_message(self, *ignored):
        pass


@pytest.fixture
def webhooks(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    for name in ("LEDGER_SECONDS", "HISTORY_SECONDS", "RETRY_SECONDS"):
        monkeypatch.setattr(notifier, name, 0.05)
    started = []

    def start():
        started.append(server := Webhook())
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        return server

    yield start
    for server in started:
        server.shutdown()
        server.server_close()


@pytest.fixture
def webhook(webhooks):
    return webhooks()
