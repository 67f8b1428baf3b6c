"""A list of any length, in bounded memory."""

import marshal
import os
from collections.abc import Iterator
from typing import IO, Any


class DiskList:
    """A JSON list whose items are kept in a file, which several lists may share."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._ranges: list[Any] = []  # (start, end) in the file, or an item that holds a DiskList

    def append(self, item: Any) -> None:
        try:
            data = marshal.dumps(item)
        except ValueError:
            self._ranges.append(item)
            return
        start = end = self._file.seek(0, os.SEEK_END)
        end += self._file.write(len(data).to_bytes(4) + data)
        if self._ranges and isinstance(self._ranges[-1], tuple) and self._ranges[-1][1] == start:
            start = self._ranges.pop()[0]
        self._ranges.append((start, end))

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)

    def __bool__(self) -> bool:
        return bool(self._ranges)

    def __iter__(self) -> Iterator[Any]:
        for entry in self._ranges:
            if not isinstance(entry, tuple):
                yield entry
                continue
            at, end = entry
            while at < end:
                self._file.seek(at)
                data = self._file.read(int.from_bytes(self._file.read(4)))
                at += 4 + len(data)
                yield marshal.loads(data)
