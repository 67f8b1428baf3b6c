"""A run in about 300 bytes: all that learning and scoring need, computed when the run is derived.

A digest holds hashes of redacted text, never the text, and 0 marks an unused place. It knows
nothing of verdicts or expected tools.

An effect is a change that worked. Values of `MAX_VALUE` characters or more are ignored. A shorter
argument that differs in every run, such as a timestamp, makes all effects differ. Risk sees every
effect, but its reasons look only at the first 5, and name only a call's first 7 arguments.
"""

import re
import struct
from collections.abc import Iterable
from functools import lru_cache
from itertools import islice
from typing import NamedTuple
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from lusser.rules.signals import MAX_VALUE, SIGNALS, CallFacts

BITS = {name: 1 << place for place, name in enumerate(SIGNALS)}
WEAK = sum(BITS[name] for name, signal in SIGNALS.items() if signal.weak)
NAMED_ARGUMENTS = 7  # An effect's further arguments share one more place.

_EFFECTS, _REQUEST, _TRAITS = 5, 56, 42
_EFFECT = np.dtype([("step", "<u2"), ("call", "<u4"), ("arguments", "u1", NAMED_ARGUMENTS + 1)])
DTYPE = np.dtype(
    [
        ("signals", "<u4"),
        ("steps", "<u2"),
        ("signal_step", "<u2"),  # the first step with a signal that is not weak
        ("last_change", "<u2"),
        ("error_tool", "<u2"),  # the tool of an error that the run did not recover from
        ("effect_count", "u1"),
        ("handed_off", "?"),
        ("has_ended", "?"),
        ("effects_hash", "<u4"),  # equal for runs with the same effects, in any order
        ("changes", "<u8"),  # a bit for the first, second, ... effect of each tool
        ("tools", "<u8"),  # a bit for each tool that worked
        ("effects", _EFFECT, _EFFECTS),  # the first effects, from which reasons are worked out
        ("request", "<u2", _REQUEST),  # the user's words, and the identifiers looked up
        ("traits", "<u2", _TRAITS),  # tools, sources of arguments and closing words
    ]
)
Digests = NDArray[np.void]

_HEAD = struct.Struct("<IHHHHB??IQQ")
_PACKED_EFFECT = struct.Struct("<HI8s")
_MAX_STEP = 0xFFFF
_MAX_NAME = 100
_LETTERS = bytes(
    byte if byte > 127 else ord(chr(byte).lower()) if chr(byte).isalnum() else 32
    for byte in range(256)
)
_TO_A_PERSON = re.compile(r"(?:transfer|hand|pass|route|ask|contact)\w*?human|escalate", re.I)


class Attempt(NamedTuple):
    call: CallFacts
    worked: bool
    signals: list[str]


class Digest(NamedTuple):
    data: bytes  # one record of DTYPE
    # A line for the tool of the error, then one for each effect: its tool and its arguments'
    # names, with tabs between them.
    names: str


def digest_of(
    attempts: list[Attempt],
    signals: Iterable[str],
    *,
    asked: list[str],
    answer: str,
    error_step: int | None,
    has_ended: bool,
) -> Digest:
    error_tool = attempts[error_step - 1].call.tool if error_step else None
    effects, names = [], [_signature(error_tool, ())[1] if error_tool else ""]
    counts: dict[str, int] = {}
    effects_hash = changes = tools = signal_step = last_change = handed_off = 0
    for number, (call, worked, found) in enumerate(attempts[:_MAX_STEP], 1):
        if found and not signal_step and any(BITS[name] & ~WEAK for name in found):
            signal_step = number
        if not worked:
            continue
        whole, hands_off = _tool_facts(call.tool)
        tools |= 1 << whole % 64
        handed_off |= hands_off
        if call.read_only:
            continue
        last_change = number
        count = counts[call.tool] = counts.get(call.tool, 0) + 1
        changes |= 1 << (whole + 7 * count) % 64
        arguments = bytearray(NAMED_ARGUMENTS + 1)
        for place, (name, texts) in enumerate(call.values.items()):
            value = _bytes(f"{name}{[text for text in texts if len(text) < MAX_VALUE]}")
            arguments[min(place, NAMED_ARGUMENTS)] ^= crc32(value) & 0xFF
            whole = crc32(value, whole)
        effects_hash += whole
        code, line = _signature(call.tool, tuple(call.values))
        effects.append(_PACKED_EFFECT.pack(number, code, arguments))
        names.append(line)
    head = _HEAD.pack(
        sum(map(BITS.__getitem__, signals)),
        min(len(attempts), _MAX_STEP),
        signal_step,
        last_change,
        _signature(error_tool, ())[0] >> 16 if error_tool else 0,
        min(len(effects), 255),
        handed_off,
        has_ended,
        effects_hash & 0xFFFFFFFF,
        changes,
        tools,
    )
    listed = b"".join(effects[:_EFFECTS]).ljust(_EFFECTS * _EFFECT.itemsize, b"\0")
    data = head + listed + _request(asked, attempts) + _traits(asked, answer, attempts)
    return Digest(data, "\n".join(names[: _EFFECTS + 1]))


def unpack(data: Iterable[bytes]) -> Digests:
    return np.frombuffer(b"".join(data), DTYPE)


def _request(asked: list[str], attempts: list[Attempt]) -> bytes:
    looked_up = dict.fromkeys(
        [text for call, _, _ in attempts if call.read_only for text in call.identifiers]
    )
    if not asked and attempts:  # The first call is the best trace of a request that is unknown.
        asked = [text for texts in attempts[0].call.values.values() for text in texts]
    words = [_bytes(f"@{text}") for text in islice(looked_up, 6)]
    return _pack(words + _words(" ".join([text[:800] for text in asked])[:800]), _REQUEST)


def _traits(asked: list[str], answer: str, attempts: list[Attempt]) -> bytes:
    tools = dict.fromkeys(
        [call.tool if worked else f"!{call.tool}" for call, worked, _ in attempts]
    )
    sources = dict.fromkeys(
        [
            f"{call.tool} {name} {source}"
            for call, worked, _ in attempts
            if worked and not call.read_only
            for name, source in call.sources
        ]
    )
    traits = [_bytes(trait) for trait in (*islice(reversed(tools), 10), *islice(sources, 8))]
    if len(asked) > 1:
        traits += [b">" + word for word in _words(asked[-1][:120])[:10]]
    return _pack(traits + _words(answer[:240]), _TRAITS)


def _words(text: str) -> list[bytes]:
    """The distinct words in order. Short words say little, unless they hold a digit."""
    words = dict.fromkeys(_bytes(text).translate(_LETTERS).split())
    return [word for word in words if len(word) > 3 or not word.isalpha()]


def _pack(words: list[bytes], size: int) -> bytes:
    hashes = [crc32(word) & 0xFFFF for word in words[:size]]
    return struct.pack(f"<{len(hashes)}H", *hashes).ljust(2 * size, b"\0")


@lru_cache(maxsize=1024)
def _signature(tool: str, arguments: tuple[str, ...]) -> tuple[int, str]:
    """A code, whose high half stands for the tool alone, and the line for `Digest.names`."""
    code = (crc32(_bytes(tool)) & 0xFFFF or 1) << 16 | crc32(_bytes(repr(arguments))) & 0xFFFF
    names = (" ".join(name[:_MAX_NAME].split()) for name in (tool, *arguments[:NAMED_ARGUMENTS]))
    return code, _bytes("\t".join(names)).decode()


@lru_cache(maxsize=1024)
def _tool_facts(tool: str) -> tuple[int, bool]:
    """The tool's hash, and whether it passes the task to a person."""
    return crc32(_bytes(tool)), bool(_TO_A_PERSON.search(tool))


def _bytes(text: str) -> bytes:
    return text.encode("utf-8", "replace")
