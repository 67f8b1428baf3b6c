"""JSON of a limited size, which says what was left out."""

import json
from itertools import islice
from typing import Any

from lusser.errors import LusserError
from lusser_collector.common.rendering import to_json

MOST_CHARACTERS = 40_000
# The longest text and the most items to try, in turn. Texts give way first, as rows say more.
_LIMITS = ((20_000, 1000), (2000, 1000), (400, 200), (200, 100), (200, 50), (200, 20), (100, 5))
_MOST_FIELDS = 200
_CUT = "The answer was too long, so texts and lists are cut where marked. Ask for less with `sql`."


def bounded_json(answer: dict[str, Any]) -> str:
    if len(text := to_json(answer)) <= MOST_CHARACTERS:
        return text
    plain = json.loads(text)
    for longest, most in _LIMITS:
        if len(text := to_json(_cut(plain, longest, most) | {"cut": _CUT})) <= MOST_CHARACTERS:
            return text
    raise LusserError(f"The answer is over {MOST_CHARACTERS:,} characters. Ask for fewer columns.")


def _cut(value: Any, longest: int, most: int) -> Any:
    if isinstance(value, str) and len(value) > longest:
        return f"{value[:longest]}[{len(value) - longest:,} more characters]"
    if isinstance(value, list):
        rest = [f"[{len(value) - most:,} more items]"] if len(value) > most else []
        return [*(_cut(item, longest, most) for item in value[:most]), *rest]
    if isinstance(value, dict):
        fields = islice(value.items(), _MOST_FIELDS)
        kept = {_cut(name, longest, most): _cut(item, longest, most) for name, item in fields}
        return kept | ({"[more fields]": len(value) - len(kept)} if len(value) > len(kept) else {})
    return value
