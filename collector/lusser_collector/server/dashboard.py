"""The dashboard, as a child process that ends with the collector."""

import asyncio
import logging
import os
import subprocess
import sys
import threading
import webbrowser
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

from lusser_collector.common.children import start_child
from lusser_collector.server.settings import Settings

_log = logging.getLogger(__name__)

# -P, so that a streamlit.py in the working folder is not imported in the real one's place.
_COMMAND = (sys.executable, "-P", "-m", "lusser_dashboard")


@asynccontextmanager
async def dashboard(
    settings: Settings, home: Path, collector_url: str, url: str
) -> AsyncIterator[None]:
    options = ["--host", settings.host, "--port", str(urlsplit(url).port), "--exit-with-parent"]
    if settings.tls_cert:
        options += ["--tls-cert", str(settings.tls_cert), "--tls-key", str(settings.tls_key)]
    environment = {
        **os.environ,
        "LUSSER_HOME": str(home),
        "LUSSER_URL": collector_url,
        "LUSSER_ALLOWED_HOSTS": ",".join(settings.allowed_hosts),
        "LUSSER_REQUIRE_TOKEN": "1" if settings.needs_token else "",
    }
    environment.pop("LUSSER_TOKEN", None)  # that token is for another collector
    child = start_child([*_COMMAND, *options], env=environment)
    watch = asyncio.create_task(_watch(child, url, settings.open_browser))
    try:
        yield
    finally:
        watch.cancel()
        await asyncio.to_thread(_stop, child)


async def _watch(child: subprocess.Popen[bytes], url: str, open_browser: bool) -> None:
    while child.poll() is None:
        if open_browser and await _answers(url):
            open_browser = False
            threading.Thread(target=_open, args=[url], daemon=True).start()
        await asyncio.sleep(0.2)
    _log.warning(
        "The dashboard stopped (status %d). Spans are still collected; restart to get it back.",
        child.returncode,
    )


async def _answers(url: str) -> bool:
    place = urlsplit(url)
    with suppress(OSError):
        _, writer = await asyncio.open_connection(place.hostname, place.port)
        writer.close()
        return True
    return False


def _open(url: str) -> None:
    # With no display, Python would start a text browser in the user's terminal.
    graphical = any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")))
    if graphical or sys.platform in ("darwin", "win32"):
        webbrowser.open(url)


def _stop(child: subprocess.Popen[bytes]) -> None:
    try:
        child.communicate(timeout=3)  # closes stdin, which makes the child exit
    except subprocess.TimeoutExpired:
        child.kill()
        child.wait()
