"""HTML in which text stays text.

Streamlit reads almost every string as Markdown, images included. So nothing from a span, a URL
or an error is ever a label or a message: it goes through `el`, which escapes it.
"""

import html
import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import TypeAlias

import streamlit as st


class Html(str):
    """Markup that this package wrote. Any other string is text."""


Content: TypeAlias = "str | int | float | bool | Iterable[Content] | None"

# Controls, and the marks that hide or reorder text: with one, a refund of 901 can read as 109.
_UNSEEN = re.compile(
    "[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u200b\u202a-\u202e\u2060-\u2069\ufeff\ud800-\udfff"
    "\U000e0000-\U000e007f]"
)
_VOID = ("input", "br")


def el(tag: str, *children: Content, **attributes: str | int | None) -> Html:
    """An element, named like `span.pill.bad`. None and False are left out, so `x and y` works."""
    name, *classes = tag.split(".")
    given = {"class": " ".join(filter(None, classes)) or None} | attributes
    written = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{_escape(str(value))}"'
        for key, value in given.items()
        if value is not None
    )
    end = "" if name in _VOID else f"</{name}>"
    return Html(f"<{name}{written}>{_join(children)}{end}")


def draw(*children: Content) -> None:
    st.html(el("div.lusser", *children))


@cache
def asset(name: str) -> str:
    return (Path(__file__).with_name("assets") / name).read_text("utf-8")


def _join(content: Content) -> str:
    if content is None or isinstance(content, bool):
        return ""
    if isinstance(content, Html):
        return content
    if isinstance(content, str | int | float):
        return _escape(str(content))
    return "".join(map(_join, content))


def _escape(text: str) -> str:
    return html.escape(_UNSEEN.sub(lambda found: ascii(found[0]).strip("'"), text))
