"""Whether a trace or run has been seen, and since which batch, without asking the database."""

from collections.abc import Iterable, Sequence

import numpy as np

_MERGE_AT = 20_000


class TraceIndex:
    """Holds only hashes, 16 bytes a key. A collision costs a needless read and nothing else."""

    def __init__(self) -> None:
        self._hashes = np.empty(0, np.int64)  # sorted
        self._batches = np.empty(0, np.int64)
        self._recent: dict[int, int] = {}

    def find(self, keys: Sequence[str]) -> dict[str, int]:
        """The first batch of each key that is known."""
        found = {key: self._recent[hash(key)] for key in keys if hash(key) in self._recent}
        if len(self._hashes) and keys:
            hashes = np.fromiter(map(hash, keys), np.int64, len(keys))
            places = self._hashes.searchsorted(hashes).clip(max=len(self._hashes) - 1)
            for index in np.flatnonzero(self._hashes[places] == hashes).tolist():
                found[keys[index]] = int(self._batches[places[index]])
        return found

    def add(self, entries: Iterable[tuple[str, int]]) -> None:
        """Pass the entries in order of batch, because a key keeps its first batch."""
        for key, batch in entries:
            self._recent.setdefault(hash(key), batch)
        if len(self._recent) >= _MERGE_AT:
            self._merge()

    def _merge(self) -> None:
        hashes = np.fromiter(self._recent, np.int64)
        batches = np.fromiter(self._recent.values(), np.int64)
        order = hashes.argsort()
        # To the right of an equal hash, so that `find` meets the older entry.
        places = self._hashes.searchsorted(hashes[order], side="right")
        self._hashes = np.insert(self._hashes, places, hashes[order])
        self._batches = np.insert(self._batches, places, batches[order])
        self._recent = {}
