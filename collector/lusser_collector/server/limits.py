"""Limits on the size of one request, and on the memory of all requests in flight."""

import io
import threading
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from lusser_collector.common import zstd
from lusser_collector.errors import BadInput, Unavailable

MIB = 2**20
ARRIVAL_SECONDS = 60.0  # for a request's whole body

_CAPACITY = 128 * MIB
_DECODING = 8 * MIB  # decoded spans take many times the memory of their bytes
_SMALL = 64 * 2**10
_REQUEST_COST = 128 * 2**10  # charged per request, which also bounds their number
_INPUT_STEP = 2**16

Charge = Callable[[int], None]


class RequestTooLarge(BadInput):
    def __init__(self, limit: int) -> None:
        super().__init__(
            f"The request is over {limit / MIB:g} MiB, as sent or once decompressed. "
            "Send it in smaller parts."
        )


class Unsupported(BadInput):
    """A content type or encoding that the collector does not read."""


class Overloaded(Unavailable):
    def __init__(self) -> None:
        super().__init__("The collector is overloaded and kept none of this. Send it again.")


class MemoryBudget:
    """The bytes that requests in flight may hold between them."""

    def __init__(self, max_request_bytes: int) -> None:
        self.max_request_bytes = max_request_bytes
        # The largest allowed request must fit, in its compressed and decompressed forms together.
        self.capacity = max(_CAPACITY, 2 * max_request_bytes) + _REQUEST_COST
        self.held = 0
        self._lock = threading.Lock()
        self._decoding = 0
        self._room = threading.Condition()
        self._queue = threading.Lock()

    @contextmanager
    def hold(self) -> Iterator[Charge]:
        """Yields a function that claims bytes until the block ends, or raises `Overloaded`."""
        mine = 0

        def charge(size: int) -> None:
            nonlocal mine
            with self._lock:
                if self.held + size > self.capacity:
                    raise Overloaded
                self.held += size
                mine += size

        try:
            charge(_REQUEST_COST)
            yield charge
        finally:
            with self._lock:
                self.held -= mine

    @contextmanager
    def decoding(self, size: int) -> Iterator[None]:
        """Wait until few enough bytes are being decoded. A very large request is decoded alone."""
        if size <= _SMALL:  # small requests never wait; the thread count bounds them
            yield
            return
        with self._queue, self._room:  # only the first in the queue is offered room
            self._room.wait_for(lambda: not self._decoding or self._decoding + size <= _DECODING)
            self._decoding += size
        try:
            yield
        finally:
            with self._room:
                self._decoding -= size
                self._room.notify()


def decompress(body: bytes, encoding: str, limit: int, charge: Charge) -> bytes:
    """Undo a Content-Encoding, stopping as soon as the result passes the limit."""
    encoding = encoding.strip().lower()
    if encoding in ("", "identity"):
        return body
    if encoding not in ("gzip", "x-gzip", "deflate", "zstd"):
        raise Unsupported("That compression is not supported. Use gzip, deflate, zstd or none.")
    # Some clients leave zlib's header off what they call deflate.
    bare = encoding == "deflate" and not compression_of(body)
    window = -zlib.MAX_WBITS if bare else zlib.MAX_WBITS | 32
    pieces, size = [], 0
    try:
        for piece in _unzstd(body) if encoding == "zstd" else _inflate(body, window):
            size += len(piece)
            if size > limit:
                raise RequestTooLarge(limit)
            charge(len(piece))
            pieces.append(piece)
    except (zlib.error, zstd.ZstdError, EOFError) as error:
        raise BadInput(
            f"The body is not valid {encoding} ({error}). Check Content-Encoding."
        ) from None
    return b"".join(pieces)


def compression_of(body: bytes) -> str:
    """Detects gzip or deflate by its header, which no OTLP message starts with.

    Empty if neither.
    """
    if body.startswith(b"\x1f\x8b"):
        return "gzip"
    is_zlib = len(body) > 1 and body[0] & 0x8F == 8 and int.from_bytes(body[:2]) % 31 == 0
    return "deflate" if is_zlib else ""


def _unzstd(body: bytes) -> Iterator[bytes]:
    with zstd.ZstdFile(io.BytesIO(body)) as stream:
        while body and (piece := stream.read1(MIB)):
            yield piece


def _inflate(body: bytes, window: int) -> Iterator[bytes]:
    """Every member of the stream, at most a MiB at a time."""
    stream = zlib.decompressobj(window)
    # Fed in steps, because zlib copies the input it has not used at every call.
    for start in range(0, len(body), _INPUT_STEP):
        rest = body[start : start + _INPUT_STEP]
        while rest:
            if stream.eof:
                stream = zlib.decompressobj(window)
            if piece := stream.decompress(rest, MIB):
                yield piece
            rest = stream.unused_data if stream.eof else stream.unconsumed_tail
    yield stream.flush()
    if body and not stream.eof:
        raise zlib.error("it ends early")
