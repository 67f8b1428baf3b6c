"""A tool call on one line."""

from typing import Any

from lusser_dashboard.context import Row
from lusser_dashboard.markup import Content, el
from lusser_dashboard.parts import as_text, clip, parsed


def call(tool: str, arguments: Any) -> Content:
    if isinstance(arguments, dict):
        text = ", ".join(f"{name}={as_text(value)}" for name, value in arguments.items())
    else:
        text = "" if arguments is None else as_text(arguments)
    return [el("code.tool", clip(tool, 100)), " ", el("code.muted", clip(text, 200))]


def step_call(step: Row) -> Content:
    return call(step["tool"], parsed(step["arguments"]))
