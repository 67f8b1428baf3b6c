"""Remembering what was used lately, in bounded memory."""

from typing import Generic, TypeVar

from lusser_collector.content.references import Bodies

K = TypeVar("K")
V = TypeVar("V")

_RECENT_IDS = 100_000


class Cache(Generic[K, V]):
    """Forgets the entries that were not used while half of its capacity filled.

    Unlike an exact LRU cache, a hit costs one dictionary look-up and needs no lock.
    """

    def __init__(self, capacity: int) -> None:
        self._half = capacity // 2
        self._size = 0
        self._recent: dict[K, tuple[V, int]] = {}
        self._older: dict[K, tuple[V, int]] = {}

    def get(self, key: K) -> V | None:
        if entry := self._recent.get(key):
            return entry[0]
        if entry := self._older.pop(key, None):
            self.put(key, *entry)
            return entry[0]
        return None

    def put(self, key: K, value: V, size: int) -> None:
        if size > self._half:
            return
        if self._size + size > self._half:
            self._older, self._recent, self._size = self._recent, {}, 0
        self._recent[key] = (value, size)
        self._size += size


class RecentIds:
    """Which contents have been stored. One that is forgotten is only stored a second time."""

    def __init__(self) -> None:
        self._recent: set[str] = set()
        self._older: set[str] = set()

    def unseen(self, bodies: Bodies) -> Bodies:
        """Those that are new, in their order. From now on, all of them count as seen."""
        missing = [name for name in bodies if name not in self._recent]
        new = {name: bodies[name] for name in missing if name not in self._older}
        self._recent.update(missing)
        if len(self._recent) > _RECENT_IDS:
            self._older, self._recent = self._recent, set()
        return new
