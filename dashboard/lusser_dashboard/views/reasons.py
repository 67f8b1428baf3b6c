"""A sentence of `risk_reasons`, which has names in backticks and a similar run's id in brackets."""

import re

from lusser_dashboard import url
from lusser_dashboard.markup import Content, el
from lusser_dashboard.parts import anchor, clip

_NAME_OR_RUN = re.compile(r"`([^`]*)`|(?:(?<=request \()|(?<=failed \())([^()]+)(?=\))")
_RANDOM = re.compile(r"[0-9a-f-]+")


def reason(sentence: str, *, links: bool = False) -> Content:
    def run(run_id: str) -> Content:
        # The start of a random id tells it from others, but names often start alike.
        short = el("code", clip(run_id, 12 if _RANDOM.fullmatch(run_id) else 48))
        return anchor(short, url.link("run", run=run_id)) if links else short

    parts = _NAME_OR_RUN.split(sentence)
    return [
        part if at % 3 == 0 else el("code", part) if at % 3 == 1 else run(part)
        for at, part in enumerate(parts)
        if part
    ]
