"""Whether a tool only looks things up, when it does not say. The collector shares this guess."""

import re
from functools import lru_cache

_LOOK_UPS = re.compile(
    "get|list|search|find|look|lookup|read|fetch|check|query|view|show|describe|retrieve|"
    "calculate|calc|count|think|browse|inspect|status|grep|ls"
)
_CHANGES = re.compile("set|create|update|delete|remove|write|send|cancel|add|book|in|out")
_HAND_OFF = re.compile(r"\bhand ?off\b|^(transfer|escalate) to .*\b(human|agent)s?$")
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")


@lru_cache(maxsize=1024)
def looks_read_only(tool: str) -> bool:
    """`get_order` and `orders.search` look up; `check_in` acts; a hand-off changes nothing."""
    words = [word.lower() for word in _WORD.findall(tool)]
    if _HAND_OFF.search(" ".join(words)):
        return True
    return any(map(_LOOK_UPS.fullmatch, words)) and not any(map(_CHANGES.fullmatch, words))
