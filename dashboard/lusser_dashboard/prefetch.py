"""The Overview's slowest answer, begun while the browser still loads Streamlit's scripts."""

import threading
from contextlib import suppress

from lusser.errors import LusserError
from lusser_collector import Filter, History
from lusser_dashboard.settings import Settings
from lusser_dashboard.visit import Visit
from lusser_dashboard.visitors import Visitor

_running = threading.Lock()


def prefetch(visitor: Visitor, settings: Settings) -> None:
    """Returns at once. The page gets the answer as it gets any other visitor's."""

    def ask() -> None:
        try:
            with suppress(LusserError):  # the page meets the same error, and shows it
                Visit(visitor, settings).ask(History.drop, Filter())
        finally:
            _running.release()

    if _running.acquire(blocking=False):
        threading.Thread(target=ask, daemon=True).start()
