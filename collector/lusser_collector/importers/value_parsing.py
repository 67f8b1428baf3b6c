"""Parsing the values in a file: names, numbers, booleans and times. Unknown is None."""

import re
import unicodedata
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import lru_cache
from pathlib import Path
from typing import Any

import dateutil.parser

from lusser_collector.errors import BadInput
from lusser_collector.importers.json_values import to_text
from lusser_collector.otlp.decode import EPOCH

_LAST_NS = 2**63 - 1
_NOTHING = {"", "-", "—", "–", "na", "n/a", "#n/a", "nan", "nat", "null", "none", "nil", "\\n"}  # noqa: RUF001
_TRUE = set("true t yes y 1 1.0 ok success pass passed wahr vrai".split())
_FALSE = set("false f no n 0 0.0 error failure fail failed falsch faux".split())
_GROUPING = re.compile(r"(?<=\d)[\s'’_](?=\d{3})")  # noqa: RUF001
_EITHER_MARK = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_GROUPED = re.compile(r"[-+]?\d{1,3}(?:([.,])\d{2,3})(?:\1\d{2,3})*(?<=\d{3})(?:(?!\1)[.,]\d*)?")
_DAY_AND_MONTH = re.compile(r"(\d\d?)([-/.]) ?(\d\d?)\2 ?(?:\d{4}|\d\d)(?!\d)")
_COUNT = re.compile(r"\d+([.,]\d+)?([eE]\+?\d\d?)?")
_RECENT_DAYS = (36_526, 73_050)  # the years 2000 to 2099, as a spreadsheet counts
_TIME_REWRITES = [  # forms that dateutil misreads or refuses
    (re.compile(pattern), plain)
    for pattern, plain in (
        (r"(?:GMT|UTC) ?(?=[-+]\d)", " "),  # dateutil reads GMT+2 as two hours behind
        (r"(:\d\d[.\d]* *(?:[-+]\d\d:?\d\d|Z))(?: ?[(\[]| [A-Z]{2}).*", r"\1"),  # offset, then zone
        (r" @ |(?<=/\d{4}):", " "),  # Kibana's and Apache's way to join date and time
    )
]


def label(value: Any) -> str | None:
    """An id or a name: 7, 7.0 and " 7" are all "7"."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return unicodedata.normalize("NFC", to_text(value) or "").strip() or None


@lru_cache(maxsize=1024)
def column_name(heading: str) -> str:
    """ "Run ID", "runId" and "run-id" are all run_id."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", heading[:200])
    return "_".join(re.findall(r"[^\W_]+", words.lower()))


def is_nothing(value: Any) -> bool:
    if isinstance(value, str):
        return len(value) < 16 and value.strip().lower() in _NOTHING
    return value is None or value != value


def truth(value: Any, name: str) -> bool | None:
    if is_nothing(value):
        return None
    word = str(value).strip().lower()
    if word not in _TRUE | _FALSE:
        raise refusal(name, value, "is neither true nor false. Write true or false")
    return word in _TRUE


def finite(value: Any) -> float | None:
    """The value if it is a JSON number that fits in 64 bits, or else None."""
    return value if type(value) in (int, float) and abs(value) < _LAST_NS else None


def refusal(name: str, value: Any, complaint: str) -> BadInput:
    return BadInput(f"{name} {str(value)[:60]!r} {complaint}.")


class ValueParser:
    """Parses the numbers and dates of one file.

    1,234 and 01/02/2024 can each be read two ways. Pass all the file's values to `notice_number`
    and `notice_time` first. A value that is still ambiguous is then refused, never guessed.
    """

    def __init__(self, *, day_first: bool | None = None, path: Path | None = None) -> None:
        self.path = path  # the file's, for a format that reads the files beside it
        self.unread_columns: set[str] = set()  # formats add the columns that they ignore
        self._day_first = day_first
        self._day_orders: set[bool] = set()
        self._decimal_marks: set[str] = set()
        self._largest_count = Decimal(0)
        self._counts_from_start = False  # whether a time is too small to be a date

    def notice_number(self, value: Any) -> None:
        if isinstance(value, str) and (mark := _decimal_mark(_digits(value))):
            self._decimal_marks.add(mark)

    def notice_time(self, value: Any) -> None:
        if (count := _count(str(value).strip())) and count < _LAST_NS:
            self._largest_count = max(self._largest_count, count)
            is_day = _RECENT_DAYS[0] <= count <= _RECENT_DAYS[1]
            self._counts_from_start |= count < 10**8 and not is_day
        if isinstance(value, str) and (date := _DAY_AND_MONTH.match(value.strip())):
            one, other = int(date[1]), int(date[3])
            if min(one, other) <= 12 < max(one, other):
                self._day_orders.add(one > 12)

    def number(self, value: Any, name: str) -> float | None:
        if is_nothing(value):
            return None
        number = finite(value)
        if isinstance(value, str):
            with suppress(ValueError, ArithmeticError):
                exact = Decimal(self._with_point(_digits(value), name))
                number = finite(float(exact / 100 if value.rstrip().endswith("%") else exact))
        if number is None:
            raise refusal(name, value, "is not a number. Write one, or leave it empty")
        return float(number)

    def _with_point(self, digits: str, name: str) -> str:
        mark = _decimal_mark(digits)
        if _EITHER_MARK.fullmatch(digits):
            if len(self._decimal_marks) == 1:
                [mark] = self._decimal_marks
            elif "," in digits:
                plain = f"{digits.replace(',', '')} or {digits.replace(',', '.')}"
                raise refusal(name, digits, f"can be read two ways. Write {plain}")
        if _GROUPED.fullmatch(digits):
            digits = digits.replace("." if mark == "," else ",", "")
        return digits.replace(",", ".")

    def time_ns(self, value: Any, name: str) -> int | None:
        """Nanoseconds since 1970. A time with no zone is UTC."""
        if is_nothing(value):
            return None
        text = str(value).strip()
        try:
            if (count := _count(text)) is not None:
                time = self._from_count(count)
            else:
                moment = self._moment(text[:100], name)
                moment = moment if moment.tzinfo else moment.replace(tzinfo=UTC)
                time = (moment - EPOCH) // timedelta(microseconds=1) * 1000
        except (ValueError, ArithmeticError):
            time = -1
        if not 0 <= time <= _LAST_NS:
            raise refusal(name, value, "is not a date and time. Write it as 2025-03-31T14:30:00Z")
        return time

    def _from_count(self, count: Decimal) -> int:
        """A spreadsheet's days, or seconds to nanoseconds since 1970: the size tells which.

        Times that count from a run's start have every size, so the largest sets the unit of all.
        """
        if not self._counts_from_start and 25_569 < count < 100_000:
            return round((count - 25_569) * 86_400_000) * 10**6
        size = self._largest_count if self._counts_from_start else count
        return int(count * 1000 ** sum(size * unit <= _LAST_NS for unit in (10**3, 10**6, 10**9)))

    def _moment(self, text: str, name: str) -> datetime:
        with suppress(ValueError):
            return datetime.fromisoformat(text)
        for pattern, plain in _TIME_REWRITES:
            text = pattern.sub(plain, text)
        day_first = False
        if date := _DAY_AND_MONTH.match(text):
            one, other = int(date[1]), int(date[3])
            if max(one, other) > 12 or one == other:
                day_first = one > 12
            elif self._day_first is not None:
                day_first = self._day_first
            elif len(self._day_orders) == 1:
                [day_first] = self._day_orders
            elif date[2] == ".":  # nobody puts the month first with full stops
                day_first = True
            else:
                raise refusal(name, text, "can be read two ways. Pass --day-first or --month-first")
        # Text that lacks part of its date gives two different results for two different defaults.
        moment, again = (
            dateutil.parser.parse(text, default=default, dayfirst=day_first, tzinfos=_zone)
            for default in (datetime(2000, 1, 1, tzinfo=UTC), datetime(2004, 3, 2, tzinfo=UTC))
        )
        if moment != again:
            raise ValueError(text)
        return moment


def _zone(name: str | None, offset: int | None) -> int:
    if name and offset is None:
        raise ValueError(name)  # CST, IST and BST each name several zones
    return offset or 0


def _digits(text: str) -> str:
    bare = unicodedata.normalize("NFKC", text[:100]).lower().strip()
    bare = bare.removesuffix("%").removesuffix("ms").strip()
    return _GROUPING.sub("", bare).replace("\N{MINUS SIGN}", "-")


def _decimal_mark(digits: str) -> str | None:
    """The decimal mark that this number proves its file to use."""
    if _EITHER_MARK.fullmatch(digits) or not re.fullmatch(r"[-+\d.,eE]+", digits):
        return None
    marks = re.findall(r"[.,]", digits)
    if len(marks) > 1 and len(set(marks)) == 1:
        return "," if marks[0] == "." else "."
    return marks[-1] if marks else None


def _is_compact_date(text: str) -> bool:
    return bool(re.fullmatch(r"20\d\d[01]\d[0-3]\d(\d{6})?", text))


def _count(text: str) -> Decimal | None:
    is_count = _COUNT.fullmatch(text) and not _is_compact_date(text)
    return Decimal(text.replace(",", ".")) if is_count else None
