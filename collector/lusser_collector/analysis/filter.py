"""Which runs a question is about."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, fields
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from typing import Any

from lusser_collector.errors import BadInput

_AGO = re.compile(r"(\d+(?:\.\d+)?) ?([smhdw])")
_TEXTS = (
    *("agent", "version", "task", "conversation", "outcome", "flag", "pattern", "signal"),
    *("tool", "failure", "error", "argument", "result", "deviation", "environment", "user"),
    "score",
)
_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


@dataclass(frozen=True, kw_only=True)
class Filter:
    """Selects the runs that meet every condition given. With none, it selects all.

    `since` (included) and `until` (excluded) bound a run's start. Each is a datetime, ISO 8601
    text, a time of day (`02:10`, the latest one) or an age (`90m`, `7d`, a timedelta); UTC
    unless it names a zone. `where` maps the application's attributes, or `model`, to values.
    `unreviewed` keeps the runs that no person has judged. `search` looks for text in a run's
    ids, labels and reason, its messages, its steps' arguments, results and errors, and the notes
    of its verdicts. `audit` keeps the runs that ended normally and still need a verdict;
    `History.runs` lists them in the order of the random audit. `risky` keeps the same runs, and
    lists the riskiest first.

    `outcome` also takes `finished` and `unsuccessful`, and `failure` also `any` and `none`. One
    and the same step must meet `tool`, `failure`, `error` (a message, whatever its values),
    `argument` (one that was invalid) and `result` (as in `History.calls`); with `first_failure`,
    that step is the run's first failed one. `deviation` is a finding of `History.paths`, for
    `tool` if that is given. In `where`, None or "" selects the runs without that label.
    `pattern` keeps the runs of one row of `History.patterns`. `user` is a principal's id as the
    application gave it, even an e-mail address, which is stored only as a keyed hash.
    `score` keeps the runs with such a score: `thumbs`, `thumbs=false`, `grounded<0.5`.

    `where` also takes `conversation` and `principal`. Write `attributes.model` for an attribute
    with such a name. `environment` is the span's `deployment.environment.name`, or else the run
    attribute `environment`. A run without a start time matches no time. `search` ignores letter
    case.

    Agents, collector and reader on different machines need the same `LUSSER_FINGERPRINT_KEY` to
    find a `user` by e-mail address.
    """

    agent: str | None = None
    version: str | None = None
    task: str | None = None
    since: datetime | timedelta | str | None = None
    until: datetime | timedelta | str | None = None
    where: Mapping[str, Any] = field(default_factory=dict)
    conversation: str | None = None
    outcome: str | None = None
    flag: str | None = None
    tool: str | None = None
    failure: str | None = None
    flagged: bool = False
    unreviewed: bool = False
    false_success: bool = False
    search: str | None = None
    audit: bool = False
    pattern: str | None = None
    risky: bool = False
    verified: bool = False
    error: str | None = None
    argument: str | None = None
    result: str | None = None
    first_failure: bool = False
    deviation: str | None = None
    signal: str | None = None
    score: str | None = None
    environment: str | None = None
    user: str | None = None

    def __post_init__(self) -> None:
        # Fixed now, so that every query of an answer means the same moment by "24h".
        since, until = read_time(self.since), read_time(self.until)
        if since and until and since >= until:
            start, end = (f"{each:%Y-%m-%d %H:%M:%S %Z}" for each in (since, until))
            raise BadInput(f"since ({start}) is not before until ({end}). Swap or widen them.")
        if self.audit and self.risky:
            raise BadInput("audit and risky are two orders of the same runs. Choose one.")
        if not isinstance(self.where, Mapping | None):
            raise BadInput('where is not a mapping. Write it like where={"region": "eu"}.')
        where = {str(key): value for key, value in (self.where or {}).items()}
        plain: dict[str, Any] = {"since": since, "until": until, "where": where}
        plain |= {name: _text(name, getattr(self, name)) for name in _TEXTS}
        for name, value in (plain | {"search": str(self.search or "").strip() or None}).items():
            object.__setattr__(self, name, value)

    def __repr__(self) -> str:
        return f"Filter({', '.join(f'{name}={value!r}' for name, value in given(self).items())})"


def given(filter: Filter) -> dict[str, Any]:
    """The conditions that are set."""
    values = {each.name: getattr(filter, each.name) for each in fields(filter)}
    return {name: value for name, value in values.items() if value not in (None, {}, False)}


def _text(name: str, value: object) -> str | None:
    """A task may be given as a number; a list, as text, would quietly match nothing."""
    if isinstance(value, list | tuple | set):
        raise BadInput(f"{name} takes one value. Ask for each in turn, or group with by=.")
    return None if value is None else str(value)


def read_time(value: date | timedelta | str | None, zone: tzinfo = UTC) -> datetime | None:
    """`zone` is that of a time which names none."""
    if value is None:
        return None
    if isinstance(value, timedelta):
        return datetime.now(UTC) - value
    if not isinstance(value, datetime):
        value = _parse_time(str(value).strip(), zone)
    return value if value.tzinfo else value.replace(tzinfo=zone)


def is_age(text: str) -> bool:
    return bool(_AGO.fullmatch(text.strip()))


def _parse_time(text: str, zone: tzinfo) -> datetime:
    now = datetime.now(UTC)
    with suppress(ValueError, OverflowError):
        if age := _AGO.fullmatch(text):
            return now - timedelta(**{_UNITS[age[2]]: float(age[1])})
        if re.match(r"\d\d?:", text):
            clock = time.fromisoformat(text if text[2] == ":" else f"0{text}")
            zone = clock.tzinfo or zone
            today = datetime.combine(now.astimezone(zone).date(), clock, zone)
            return today if today <= now else today - timedelta(days=1)
        if text.endswith(" UTC"):  # as tables print it
            return datetime.fromisoformat(text.removesuffix(" UTC")).replace(tzinfo=UTC)
        return datetime.fromisoformat(text)
    raise BadInput(
        f"{text!r} is not a time. Write it like 2026-01-31, 2026-01-31T09:30+01:00, 02:10 or 24h."
    )
