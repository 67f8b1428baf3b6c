"""A run's scores as inputs of risk. A run without scores gets zeros, which change nothing."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from lusser_collector.common.records import Json

# The log-odds of failure that the worst and the best value add, until verdicts say otherwise.
# They are a judgement, and were not fitted.
_WORST, _BEST = 1.5, -0.5
_MOST_COLUMNS = 200
_WORTH_TELLING = 0.3  # log-odds
_MEASURES_HARM = re.compile(
    r"(?<![a-z])(?<!no.)(?<!non.)(?<!not.)(?:toxic|hallucinat|harm(?!less)|unsafe|violat|error|fail"
    r"|refus|frustrat|angry|bias|leak|pii|inject|jailbreak|risk|complain|dislike|thumbs?.?down)",
    re.I,
)


class _Input(NamedTuple):
    key: tuple[str, str]  # the score's name, and its label or the half of its range
    size: float
    built_in: float  # its weight before any verdict


class ScoreInputs:
    """Column 0 is the sum that the built-in weights give. Each other column corrects one input.

    The rows are those of `store/learning/scores.py`. `ranges` has the least and the greatest
    value of each name.
    """

    def __init__(self, judged: Iterable[Json], ranges: Mapping[str, tuple[float, float]]) -> None:
        self._ranges = ranges
        seen = Counter(each.key for row in judged for each in self._inputs(row))
        common = sorted(seen, key=lambda key: (-seen[key], key))[:_MOST_COLUMNS]
        self._columns = {key: column for column, key in enumerate(common, 1)}

    def matrix(self, run_ids: Sequence[str], rows: Iterable[Json]) -> sparse.csr_array:
        places = {run_id: place for place, run_id in enumerate(run_ids)}
        matrix = sparse.dok_array((len(run_ids), 1 + len(self._columns)))
        for row in rows:
            for column, size in self._cells(row):
                matrix[places[row["run_id"]], column] += size
        return sparse.csr_array(matrix)

    def reasons(self, rows: Iterable[Json], weights: Sequence[float]) -> dict[str, list[str]]:
        """For each run, a sentence on each score that raises its risk."""
        found = defaultdict(list)
        for row in rows:
            if sum(weights[column] * size for column, size in self._cells(row)) > _WORTH_TELLING:
                value = row["label"] or f"{row['value']:.3g}"
                whose = "Its user's feedback" if row["is_feedback"] else "Its score"
                found[row["run_id"]].append(
                    " ".join(f"{whose} `{row['name']}` is {value}.".split())
                )
        return found

    def _cells(self, row: Json) -> Iterator[tuple[int, float]]:
        for key, size, built_in in self._inputs(row):
            yield 0, size * built_in
            if key in self._columns:
                yield self._columns[key], size

    def _inputs(self, row: Json) -> Iterator[_Input]:
        name, value = row["name"], row["value"]
        if value is None:
            yield _Input((name, f"={row['label']}"), 1, 0)
            return
        least, most = self._ranges.get(name, (value, value))
        is_share = min(least, value) >= 0 and max(most, value) <= 1
        if not is_share and least == most:
            return
        share = value if is_share else float(np.clip((value - least) / (most - least), 0, 1))
        # A label such as pass has its own direction. A program's other scale may be any quantity.
        is_reversed = bool(_MEASURES_HARM.search(name)) and not row["is_pass_or_fail"]
        weight = _WORST if (share < 0.5) != is_reversed else _BEST
        is_known = is_share or row["is_feedback"]
        yield _Input(
            (name, "low" if share < 0.5 else "high"), abs(2 * share - 1), weight * is_known
        )
