"""A page drawn without a browser."""

import re
from html import unescape
from urllib.parse import parse_qs, parse_qsl, urlsplit

from starlette.testclient import TestClient
from streamlit.testing.v1 import AppTest

from lusser_dashboard.middleware import AuthMiddleware
from lusser_dashboard.settings import read_settings


def _script(path):
    from lusser_dashboard.site import show_page

    show_page(path)


def _text(html):
    return " ".join(unescape(re.sub(r"<[^>]*>", " ", html)).split())


class Page:
    def __init__(self, path="", **params):
        self.app = AppTest.from_function(_script, args=[path], default_timeout=120)
        self.app.query_params.update(params)
        self.typed, self.told = {}, None
        self.refresh()

    def refresh(self):
        self.app.run()
        assert not self.app.exception, self.app.exception[0].stack_trace
        return self

    def press(self, label):
        """One of Streamlit's buttons, or a decision's, which is posted as decisions.js does."""
        if choice := re.search(f'value="([^"]*)"[^>]*>{label}<(kbd|/button)', self.html):
            sent = parse_qsl(unescape(re.search('data-sent="([^"]*)"', self.html)[1]))
            client = TestClient(
                AuthMiddleware(None, read_settings()),
                "http://localhost",
                client=("127.0.0.1", 50000),
            )
            body = dict(sent) | self.typed | {"choice": choice[1]}
            self.told = _text(client.post("/decide", json=body).json()["message"])
        else:
            [button] = (button for button in self.app.button if button.label == label)
            button.click()
        return self.refresh()

    def write(self, label, text):
        if f'name="{label.lower()}"' in self.html:
            self.typed[label.lower()] = text
            return self
        [box] = (box for box in (*self.app.text_input, *self.app.text_area) if box.label == label)
        box.set_value(text)
        return self

    @property
    def buttons(self):
        """The labels of the decisions' buttons that are enabled."""
        return re.findall(r'type="button" value="[^"]*" aria-disabled[^>]*>([^<]*)', self.html)

    def follow(self, text):
        """The page that the link with this text opens."""
        [href] = re.findall(f'href="([^"]*)"[^>]*>{re.escape(text)}', self.html)
        link = urlsplit(unescape(href))
        return Page(link.path.strip("/"), **parse_qs(link.query))

    @property
    def html(self):
        bodies = (each.proto.body for each in self.app.get("html"))
        return "".join(body for body in bodies if body.startswith("<div"))

    @property
    def text(self):
        return _text(self.html)

    @property
    def listed(self):
        """The ids of the runs in the list, in order."""
        return re.findall(r'class="cover" href="[^"]*run=([^"&]*)', self.html)
