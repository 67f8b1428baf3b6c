"""Streamlit behind the authentication middleware, with safer settings than its defaults."""

import os
import threading
from importlib import import_module
from pathlib import Path
from typing import Any

import streamlit as st
import uvicorn
from streamlit.web.bootstrap import load_config_options

from lusser_collector.client.hosts import is_loopback
from lusser_collector.server.ports import authority, check_certificate, listen, port_of
from lusser_dashboard.middleware import AuthMiddleware
from lusser_dashboard.settings import read_settings

_OPTIONS: dict[str, Any] = {
    "browser.gatherUsageStats": False,
    "client.showErrorDetails": "none",  # Streamlit draws an exception's message as Markdown
    "client.showErrorLinks": False,
    "client.toolbarMode": "viewer",
    "client.disableDataExport": True,  # its own CSV files keep formulas
    "client.allowedOrigins": [],
    "global.developmentMode": False,
    "logger.enableRich": False,
    "logger.level": "warning",
    "runner.magicEnabled": False,
    "runner.postScriptGC": False,
    "server.baseUrlPath": "",
    "server.enableAgentApi": False,
    "server.enableStaticServing": False,
    "server.fileWatcherType": "none",
    "server.headless": True,
    "server.maxUploadSize": 1,
    "theme.baseFontSize": 15,
    "theme.baseRadius": "8px",
    "theme.showWidgetBorder": True,
}
# Light, then dark. assets/base.css has the same colours, and more.
_COLOURS = {
    "primaryColor": ("#4f46e5", "#6d66f2"),
    "backgroundColor": ("#f6f7f9", "#0d0f14"),
    "secondaryBackgroundColor": ("#ffffff", "#161922"),
    "textColor": ("#171a23", "#e7e9ef"),
    "borderColor": ("#dfe2e9", "#2a2f3d"),
}


def serve(host: str, port: int, cert: Path | None, key: Path | None, *, announce: bool) -> None:
    if not is_loopback(host):
        os.environ["LUSSER_REQUIRE_TOKEN"] = "1"
    settings = read_settings()
    check_certificate(cert, key)
    listener = listen(host, port, port, "--port")
    theme = {
        f"theme.{mode}.{name}": colour
        for name, pair in _COLOURS.items()
        for mode, colour in zip(("light", "dark"), pair, strict=True)
    }
    app = st.App(Path(__file__).with_name("app.py"))
    load_config_options(_OPTIONS | theme | {"server.address": host})
    config = uvicorn.Config(
        AuthMiddleware(app, settings),
        ssl_certfile=cert,
        ssl_keyfile=key,
        log_level="warning",
        proxy_headers=False,  # the middleware needs the real peer address
        server_header=False,
        timeout_graceful_shutdown=1,
    )
    if announce:
        scheme = "https" if cert else "http"
        print(f"Dashboard: {scheme}://{authority(host, port_of(listener))}", flush=True)
    threading.Thread(target=_load_modules, daemon=True).start()
    uvicorn.Server(config).run([listener])


def _load_modules() -> None:
    """The first user should not wait for these. Arrow and Streamlit's charts load pandas."""
    from lusser_collector.client import transport  # noqa: F401
    from lusser_dashboard import site  # noqa: F401

    import_module("pandas")
