"""A page drawn without a browser."""

import re
from html import unescape
from urllib.parse import parse_qs, urlsplit

from streamlit.testing.v1 import AppTest


def _script(path):
    from lusser_dashboard.site import show_page

    show_page(path)


class Page:
    def __init__(self, path="", **params):
        self.app = AppTest.from_function(_script, args=[path], default_timeout=120)
        self.app.query_params.update(params)
        self.refresh()

    def refresh(self):
        self.app.run()
        assert not self.app.exception, self.app.exception[0].stack_trace
        return self

    def press(self, label):
        [button] = (button for button in self.app.button if button.label == label)
        button.click()
        return self.refresh()

    def write(self, label, text):
        [box] = (box for box in (*self.app.text_input, *self.app.text_area) if box.label == label)
        box.set_value(text)
        return self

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
        return " ".join(unescape(re.sub(r"<[^>]*>", " ", self.html)).split())

    @property
    def listed(self):
        """The ids of the runs in the list, in order."""
        return re.findall(r'class="cover" href="[^"]*run=([^"&]*)', self.html)
