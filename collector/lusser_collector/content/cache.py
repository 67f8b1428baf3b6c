"""A cache whose size is bounded in bytes."""

from typing import Generic, TypeVar

K = TypeVar("K")
V = TypeVar("V")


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
