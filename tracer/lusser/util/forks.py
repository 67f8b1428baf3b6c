"""Makes `os.fork` wait for work that the child could never finish or undo.

A program that forks should prefer OTLP over HTTP, because a fork waits for a gRPC call in flight.
"""

# These register fork hooks that take locks which the work below may need. Hooks run in the reverse
# order of registration, so importing them first makes a fork wait here before it takes those locks.
import concurrent.futures.thread  # noqa: F401
import logging  # noqa: F401
import os
import threading

import filelock  # noqa: F401

starting = threading.RLock()
"""Held while a run imports modules and sets up. A child would inherit half-imported modules."""

calling_grpc = threading.RLock()
"""Held during a gRPC call, because gRPC aborts a child that was forked during one."""

if hasattr(os, "register_at_fork"):
    for _lock in (calling_grpc, starting):  # so a fork takes `starting` first
        os.register_at_fork(
            before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
        )
