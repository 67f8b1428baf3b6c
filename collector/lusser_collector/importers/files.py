"""Files as people save them: compressed or not, in UTF-8, UTF-16 or Windows-1252."""

import bz2
import gzip
import io
import lzma
import zlib
from collections.abc import Callable
from functools import cached_property
from typing import Any

import chardet

from lusser_collector.common import zstd
from lusser_collector.errors import BadInput

HEAD_BYTES = 1024 * 1024  # the start of a file, from which its format and encoding are told
MAX_RECORD = 64 * 1024 * 1024  # characters of one record, such as a line or a conversation
TOO_LARGE = f"This record is over the limit of {MAX_RECORD >> 20} MiB. Shorten it or leave it out."
COMMENT_MARKS = ("#", "//", "```")

_MAX_COMPRESSIONS = 3
_COMPRESSIONS: dict[bytes, Callable[[Any], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ\0": lzma.open,
    b"\x28\xb5\x2f\xfd": zstd.ZstdFile,
}
_ENCODINGS = "ascii utf-8 utf-8-sig utf-16 utf-16-le utf-16-be utf-32 cp1252".split()


class FileContent(io.RawIOBase):
    """A stream, even a pipe, whose `head` can be looked at before it is read.

    A damaged file raises BadInput only after all the bytes before the damage have been read.
    """

    def __init__(self, stream: io.BufferedIOBase) -> None:
        self._stream = stream
        self.damage: BadInput | None = None
        head = bytearray()
        while len(head) < HEAD_BYTES and (chunk := self._next(HEAD_BYTES - len(head))):
            head += chunk
        self.head = bytes(head)
        self._unread = io.BytesIO(self.head)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        chunk = self._unread.read(len(buffer)) or self._next(len(buffer))
        if not chunk and self.damage:
            raise self.damage
        buffer[: len(chunk)] = chunk
        return len(chunk)

    def _next(self, size: int) -> bytes:
        try:
            return b"" if self.damage else self._stream.read1(size)
        except (OSError, EOFError, zlib.error, lzma.LZMAError, zstd.ZstdError, BadInput) as error:
            damage = BadInput(f"The file is damaged or cut short ({error}). Copy it again.")
            self.damage = error if isinstance(error, BadInput) else damage
            return b""

    def text(self) -> io.TextIOWrapper:
        """The whole content as text, in which every line ends with a plain newline."""
        return io.TextIOWrapper(io.BufferedReader(self), self._encoding, "replace")

    def head_text(self) -> str:
        return io.TextIOWrapper(io.BytesIO(self.head), self._encoding, "replace").read(64 * 1024)

    @cached_property
    def _encoding(self) -> str:
        found = chardet.detect(self.head, max_bytes=HEAD_BYTES, include_encodings=_ENCODINGS)
        # A head that shows no encoding says nothing about the rest of the file.
        return "utf-8" if found["encoding"] in ("ascii", None) else str(found["encoding"])


def unpack(stream: io.BufferedIOBase) -> FileContent:
    content = FileContent(stream)
    for _ in range(_MAX_COMPRESSIONS):  # a browser may compress a download a second time
        for magic, decompress in _COMPRESSIONS.items():
            if content.head.startswith(magic):
                content = FileContent(decompress(io.BufferedReader(content)))
                break
    return content
