"""The `score` of a `Filter`: a name, and optionally what its value must be.

A name that holds `<`, `>`, `=` or `!` goes in double quotes.
"""

import json
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from lusser_collector.common.records import SCORE_NUMBER
from lusser_collector.dialects.values import finite_float
from lusser_collector.errors import BadInput

_PARTS = re.compile(r'\s*("(?:[^"\\]|\\.)*"|[^"<>=!][^<>=]*?)\s*(?:(<=|>=|!=|==?|<|>)(.*))?', re.S)
_BOOLEANS = {"true": 1.0, "false": 0.0}


class ScoreCondition(NamedTuple):
    name: str
    operator: str = ""  # none asks only that the run has the score
    value: str = ""

    @classmethod
    def read(cls, text: str) -> "ScoreCondition":
        fault = BadInput(
            f"{text!r:.60} is not a condition on a score. "
            "Write it like grounded<0.5, thumbs=false or tone=polite."
        )
        if not (parts := _PARTS.fullmatch(text) if len(text) < 2000 else None):
            raise fault
        try:
            name = json.loads(parts[1]) if parts[1].startswith('"') else parts[1]
        except ValueError:
            raise fault from None
        found = cls(name, (parts[2] or "").replace("==", "="), (parts[3] or "").strip())
        if found.operator and not found.value:
            raise fault
        if found.operator not in ("", "=", "!=") and found.number is None:
            raise fault
        return found

    def __str__(self) -> str:
        is_plain = not re.search(r'["<>=!]', self.name)
        name = self.name if is_plain else json.dumps(self.name, ensure_ascii=False)
        return f"{name}{self.operator}{self.value}"

    @property
    def number(self) -> float | None:
        return _BOOLEANS.get(self.value.lower(), finite_float(self.value))

    def sql(self, bind: Callable[[Any], str]) -> str:
        """The condition on a run. `bind` gives the SQL for a parameter."""
        conditions = ["latest", f"name = {bind(self.name)}"]
        if self.operator in ("=", "!="):
            equal = f"label = {bind(self.value)} or {SCORE_NUMBER} = {bind(self.number)}::double"
            conditions.append(f"({equal}) is {'' if self.operator == '=' else 'not '}true")
        elif self.operator:
            conditions.append(f"{SCORE_NUMBER} {self.operator} {bind(self.number)}")
        return f"run_id in (select run_id from scores where {' and '.join(conditions)})"
