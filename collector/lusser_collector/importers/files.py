"""Files as people save them: compressed or not, in whatever encoding their editor chose."""

import bz2
import codecs
import gzip
import io
import lzma
import zlib
from collections.abc import Callable
from typing import Any

from lusser_collector.errors import BadInput

HEAD_BYTES = 64 * 1024
MAX_RECORD = 64 * 1024 * 1024  # characters of one record, such as a line or a conversation
TOO_LARGE = f"This record is over the limit of {MAX_RECORD >> 20} MiB. Shorten it or leave it out."
REMARKS = ("#", "//", "```")  # how a line begins that is not meant as data

_MAX_COMPRESSIONS = 3
_COMPRESSIONS: dict[bytes, Callable[[Any], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ\0": lzma.open,
}
_MARKS = {  # UTF-32 first: its little-endian mark begins with UTF-16's
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_WINDOWS = "lusser-windows-1252"


class Content(io.RawIOBase):
    """A stream, even a pipe, whose `head` can be looked at before it is read.

    Damage is raised, as BadInput, only once everything before it has been read.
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
        except (OSError, EOFError, zlib.error, lzma.LZMAError, BadInput) as error:
            damage = BadInput(f"The file is damaged or cut short ({error}). Copy it again.")
            self.damage = error if isinstance(error, BadInput) else damage
            return b""

    def text(self) -> io.TextIOWrapper:
        """The whole content as text, in which every line ends with a plain newline."""
        return io.TextIOWrapper(io.BufferedReader(self), *_encoding(self.head))

    def head_text(self) -> str:
        return io.TextIOWrapper(io.BytesIO(self.head), *_encoding(self.head)).read()


def unpack(stream: io.BufferedIOBase) -> Content:
    content = Content(stream)
    for _ in range(_MAX_COMPRESSIONS):  # a browser may compress a download a second time
        for magic, decompress in _COMPRESSIONS.items():
            if content.head.startswith(magic):
                content = Content(decompress(io.BufferedReader(content)))
                break
    return content


def _encoding(head: bytes) -> tuple[str, str]:
    for mark, encoding in _MARKS.items():
        if head.startswith(mark):
            return encoding, "replace"
    start = head[:256]
    if start.count(0) > len(start) / 4:
        zeros_first = start[0::2].count(0) > start[1::2].count(0)
        return "utf-16-be" if zeros_first else "utf-16-le", "replace"
    return "utf-8-sig", _WINDOWS


def _as_windows(error: UnicodeError) -> tuple[str, int]:
    """What is not UTF-8 was most likely saved by a Western Windows program."""
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


codecs.register_error(_WINDOWS, _as_windows)
