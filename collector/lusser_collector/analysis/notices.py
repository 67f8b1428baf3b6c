"""The result of a check, for a pull request or a chat room."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from lusser_collector.common.webhooks import post_json

GateRows = Sequence[Mapping[str, Any]]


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


def post(url: str, gates: GateRows) -> None:
    post_json(url, {"text": markdown(gates), "passed": passed(gates), "gates": gates})
