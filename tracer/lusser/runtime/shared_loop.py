"""One event loop for many threads, because an async client works only on its first loop."""

import asyncio
import os
import threading
from collections.abc import Coroutine
from typing import Any, TypeVar

T = TypeVar("T")

_loops: dict[int, tuple[asyncio.AbstractEventLoop, threading.Thread]] = {}  # by process
_starting = threading.Lock()


def on_shared_loop(work: Coroutine[Any, Any, T]) -> T:
    """Blocks until the work is done."""
    with _starting:
        if os.getpid() not in _loops:
            loop = asyncio.new_event_loop()
            thread = threading.Thread(target=loop.run_forever, name="lusser-loop", daemon=True)
            _loops[os.getpid()] = loop, thread
            thread.start()
    loop, thread = _loops[os.getpid()]
    if thread is threading.current_thread():
        work.close()
        raise RuntimeError("This would block its own event loop. Use `await asyncio.to_thread`.")
    return asyncio.run_coroutine_threadsafe(work, loop).result()
