"""The confidence source "evidence": a call's signals, from what its agent has been told.

The confidence starts at 1, and each signal multiplies it by its factor in
`rules/signals/before_call.py`. The agent's own words are not evidence, and neither is an error that
repeats its guess.

A model wrote a sub-agent's request, so the outermost agent's messages count in its place. The
request does count if this process has not seen that agent, as just after a framework's resume.
"""

import hashlib
import json
import re
import threading
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from lusser.errors import ToolDesignWarning
from lusser.rules.read_only import looks_read_only
from lusser.rules.signals import SIGNALS, CallFacts, Evidence, call_signals, confidence_of
from lusser.rules.signals.evidence import is_identifier
from lusser.telemetry.messages import Json
from lusser.tools import Tool
from lusser.util.values import to_text

EVIDENCE = "evidence"
_MOST_KEPT = 10_000  # identifiers that a run keeps in the ledger
_HAD_REQUEST = "request"  # is kept beside them
_WORD = re.compile(r"\w[\w@.+-]{2,78}\w")
_BLANK = {"type": "text", "content": ""}


class Rating(NamedTuple):
    """How sure an agent is of a call, and the signals that made it less so."""

    confidence: float | None = None
    signals: Sequence[str] = ()

    def note(self) -> str | None:
        """For the approver. It is an entry's note, as release 0.1 fails on a new column."""
        return " ".join(SIGNALS[name].sentence for name in self.signals) or None

    @classmethod
    def from_note(cls, confidence: float | None, note: str | None) -> "Rating":
        return cls(
            confidence, [name for name, it in SIGNALS.items() if it.sentence in (note or "")]
        )


class RunEvidence:
    """What one agent has been told and has done. Messages have the GenAI conventions' shape."""

    def __init__(self, tools: Mapping[str, Tool]) -> None:
        self._tools = tools
        self._evidence = Evidence()
        self._heard: dict[str, str] = {}  # each text, with its role
        self._lock = threading.RLock()

    def hear(self, role: str, value: Any) -> None:
        text = "" if value is None else to_text(value)
        with self._lock:
            if role != "assistant" and text not in self._heard:
                self._heard[text] = role
                self._evidence.hear(role, text)

    def read(self, messages: Sequence[Json], *, with_calls: bool = False) -> None:
        """`with_calls` counts the calls after the last request as this agent's own steps."""
        requests = [at for at, message in enumerate(messages) if _is_request(message)]
        first_own = max(requests, default=0) if with_calls else len(messages)
        calls: dict[Any, Json] = {}
        for at, message in enumerate(messages):
            for part in message["parts"]:
                if part["type"] == "tool_call":
                    calls[part["id"]] = part
                elif part["type"] == "text":
                    self.hear(message["role"], part["content"])
                elif part["type"] == "tool_call_response":
                    call, result = calls.get(part["id"], {}), to_text(part["response"])
                    failed = bool(part.get("is_error")) or result.startswith('{"error"')
                    asked = (str(call.get("name")), call.get("arguments"))
                    self.note(*asked, result, failed=failed, own=at >= first_own)

    def note(
        self, tool: str, arguments: Any, result: str, *, failed: bool, own: bool = True
    ) -> None:
        """Take in a call's result."""
        with self._lock:
            call = self._check(tool, arguments)
            if own:
                self._evidence.record(call, result, failed=failed)
            self.hear("tool", self._evidence.without_guesses(call, result, failed=failed))

    def rate(self, tool: str, arguments: Any, kept: Mapping[str, str] | None = None) -> Rating:
        """`kept` is what `to_keep` gave in the run's earlier processes."""
        with self._lock:
            if kept:
                self._recall(self._check(tool, arguments), kept)
            if self._evidence.source("\0") == "unknown":
                warn_of_no_confidence(
                    "it lacks the user's request, or has had over a million characters. "
                    "Give the run its `input`, or the model the whole conversation"
                )
                return Rating()
            signals = call_signals(self._check(tool, arguments))
        return Rating(round(confidence_of(signals), 4), signals)

    def to_keep(self) -> dict[str, str]:
        """Hashes of the identifiers that were heard, as the ledger has no need of the texts."""
        with self._lock:
            heard = [*self._heard.items()]
        found = {
            word: role
            for text, role in heard
            for word in _WORD.findall(text.lower())
            if is_identifier(word)
        }
        kept = {_hash(word): role for word, role in [*found.items()][-_MOST_KEPT:]}
        had_request = any(text and role == "user" for text, role in heard)
        return kept | ({_HAD_REQUEST: "user"} if had_request else {})

    def _recall(self, call: CallFacts, kept: Mapping[str, str]) -> None:
        if _HAD_REQUEST in kept:
            self.hear("user", " ")
        for identifier in call.identifiers:
            if role := kept.get(_hash(identifier.lstrip("#"))):
                self.hear(role, identifier)

    def _check(self, name: str, arguments: Any) -> CallFacts:
        declared = self._tools[name].read_only if name in self._tools else None
        read_only = looks_read_only(name) if declared is None else declared
        return self._evidence.check(name, arguments, read_only=read_only)


def without_requests(messages: Sequence[Json]) -> list[Json]:
    """For a sub-agent, whose request another model wrote, and may have invented."""
    return [it | {"parts": [_BLANK]} if _is_request(it) else it for it in messages]


def warn_of_no_confidence(why: str) -> None:
    told = f"A call has no confidence, so approve_low_confidence cannot hold it back: {why}."
    warnings.warn(told, ToolDesignWarning, stacklevel=1)


def _is_request(message: Json) -> bool:
    """Anthropic's API gives a tool's result the role of the user too."""
    return message["role"] == "user" and any(it["type"] == "text" for it in message["parts"])


def _hash(word: str) -> str:
    return hashlib.sha256(json.dumps(word).encode()).hexdigest()[:16]
