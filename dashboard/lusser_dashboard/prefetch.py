"""Starts the Overview's slowest query while the browser still loads Streamlit's scripts."""

import threading
from contextlib import suppress

from lusser.errors import LusserError
from lusser_collector import Filter, History
from lusser_dashboard.context import PageContext
from lusser_dashboard.settings import DashboardSettings
from lusser_dashboard.users import User

_running = threading.Lock()


def prefetch(user: User, settings: DashboardSettings) -> None:
    """Returns at once. The page gets the answer as it gets any other user's."""

    def ask() -> None:
        try:
            with suppress(LusserError):  # the page meets the same error, and shows it
                PageContext(user, settings).ask(History.drop, Filter())
        finally:
            _running.release()

    if _running.acquire(blocking=False):
        threading.Thread(target=ask, daemon=True).start()
