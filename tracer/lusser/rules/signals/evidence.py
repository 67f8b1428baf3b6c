"""What an agent has been told and has done so far: the facts that the signals' rules read."""

import re
from dataclasses import dataclass
from typing import Any, Literal

MAX_VALUE = 40  # A longer value is prose, which the agent is expected to write itself.
_MAX_HEARD = 1_000_000  # Past this many characters, no value is called invented.
_MAX_VALUES = 64
_MAX_BRIEF = 300

# An e-mail address, a number of six digits or more, or four or more characters that mix letters and
# digits. A date is not an identifier.
is_identifier = re.compile(
    r"(?!\d{4}-\d\d)(?:(?=.*\d)(?=.*[a-z_@])[\w@.#-]{4,}|#?\d{6,}|\S+@\S+\.\w+)"
).fullmatch
_REFUSAL = re.compile(
    r"\b(?:error|failed|invalid|denied|missing|required|cannot|must be|does not exist"
    r"|not (?:found|allowed|provided|(?:a )?valid))\b"
)
_DENIAL = re.compile(r"\b(?:no|not|unknown|error|invalid)\b|n't\b|(?:found|exists?)\W+false", re.I)
_NOTHING = re.compile(r"\[\]$|\{\}$|null$|none$|no \w+(?: \w+)? found")

Source = Literal["user", "result", "system", "nowhere", "unknown"]


@dataclass(slots=True)
class CallFacts:
    """What is known about a call before it runs."""

    tool: str
    read_only: bool
    values: dict[str, list[str]]  # each argument's plain values in lower case, by sorted name
    key: str  # equal for equal calls
    identifiers: list[str]
    sources: list[tuple[str, Source]]  # an argument's name, and where a value of it came from
    repeated: bool  # The same change was tried before, or the same look-up since the last change.
    after_lookup: bool
    after_empty_lookup: bool
    unknown_identifier: bool = False
    unknown_value: bool = False


class _Text:
    """Text that grows. Most of it is never searched, so it is put in lower case only then."""

    __slots__ = ("_done", "_lower", "parts")

    def __init__(self) -> None:
        self.parts: list[str] = []
        self._lower = ""
        self._done = 0

    def has(self, text: str) -> bool:
        if text in self._lower:
            return True
        if self._done == len(self.parts):
            return False
        new = "\n".join(map(str.lower, self.parts[self._done :]))
        self._lower, self._done = f"{self._lower}\n{new}", len(self.parts)
        return text in new


class Evidence:
    """One run so far: `hear` each message and result, `check` each call, and `record` its end.

    Without the user's request nobody can say that a value was invented, so no value counts as
    unknown until a user message has been heard.
    """

    def __init__(self) -> None:
        self.calls = 0
        self.changed = False  # whether any change has worked
        self.last_failed = False
        self.refused: dict[str, int] = {}  # a tool, and its first failed change since it worked
        self._user, self._results, self._system = _Text(), _Text(), _Text()
        self._texts = {"user": self._user, "tool": self._results}
        self._heard = 0
        self._is_whole = True
        self._looked = self._found_nothing = False
        self._changes: set[str] = set()
        self._lookups: set[str] = set()

    def hear(self, role: str, text: str) -> None:
        """Take in a message, or a result as the role "tool". What the agent said is left out."""
        if role != "assistant" and text:
            self._heard += len(text)
            if self._heard <= _MAX_HEARD:
                self._texts.get(role, self._system).parts.append(text)
            else:
                self.miss()

    def miss(self) -> None:
        """Note that the agent was told something unrecorded. No later value counts as unknown."""
        self._is_whole = False

    def check(self, tool: str, arguments: Any, *, read_only: bool) -> CallFacts:
        """The facts of a call before it runs. `arguments` is parsed JSON."""
        named = arguments if isinstance(arguments, dict) else {"": arguments}
        values = {name: _plain_values(named[name]) for name in sorted(named)}
        key = f"{tool}{values}"
        repeated = key in (self._lookups if read_only else self._changes)
        # A result that came before any call was looked up in an earlier turn of the conversation.
        looked = self._looked or (not self._changes and bool(self._results.parts))
        call = CallFacts(
            tool, read_only, values, key, [], [], repeated, looked, self._found_nothing
        )
        for name, texts in values.items():
            for text in texts:
                if len(text) > 2 * MAX_VALUE:
                    continue
                if is_identifier(text):
                    call.identifiers.append(text)
                    source = self.source(text.lstrip("#"))
                    call.unknown_identifier |= source == "nowhere"
                elif read_only or len(text) > MAX_VALUE or text in ("true", "false"):
                    continue
                else:
                    source = self.source(text)
                    call.unknown_value |= source == "nowhere"
                call.sources.append((name, source))
        return call

    def record(self, call: CallFacts, result: str | None, *, failed: bool) -> bool:
        """Note how a call ended, and return whether it worked. `hear` takes the result's text."""
        brief = result.lower() if result is not None and len(result) < _MAX_BRIEF else ""
        # Many tools report a refusal as an ordinary result: one short sentence.
        self.last_failed = failed or (brief[:1] not in "[{" and bool(_REFUSAL.search(brief)))
        self._found_nothing = call.read_only and bool(_NOTHING.match(brief))
        self.calls += 1
        if call.read_only:
            self._looked = True
            self._lookups.add(call.key)
        else:
            self._changes.add(call.key)
            if self.last_failed:
                self.refused.setdefault(call.tool, self.calls)
            else:
                self.changed = True
                self.refused.pop(call.tool, None)
                self._lookups.clear()
        return not self.last_failed

    def without_guesses(self, call: CallFacts, result: str, *, failed: bool) -> str:
        """The text to `hear`. "There is no order B-7" repeats a guess, and is no source for it."""
        if call.unknown_identifier and (
            failed or (len(result) < _MAX_BRIEF and _DENIAL.search(result))
        ):
            for guess in (name.lstrip("#") for name in call.identifiers):
                if self.source(guess) == "nowhere":
                    result = re.sub(rf"{re.escape(guess)}(?!\w)", "", result, flags=re.I)
        return result

    def source(self, text: str) -> Source:
        """Where the agent could have read this lower-case text, even as part of a longer value."""
        if self._user.has(text):
            return "user"
        if self._results.has(text):
            return "result"
        if self._system.has(text):
            return "system"
        return "nowhere" if self._user.parts and self._is_whole else "unknown"


def _plain_values(value: Any) -> list[str]:
    """The first scalars inside a JSON value, as text in which 30, 30.0 and "30" are equal."""
    if isinstance(value, str):
        return [value.lower()]
    texts: list[str] = []
    pending = [value]
    while pending and len(texts) < _MAX_VALUES:
        item = pending.pop()
        if isinstance(item, dict):
            pending += item.values()
        elif isinstance(item, list):
            pending += item
        elif item is not None:
            texts.append(str(int(item) if isinstance(item, float) and item % 1 == 0 else item))
    return sorted(map(str.lower, texts))
