"""Starting and stopping: the store, the listeners, the background jobs and the dashboard."""

import asyncio
import importlib
import logging
import os
import secrets
import socket
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import uvicorn
from starlette.applications import Starlette

from lusser.rules.prices import user_prices
from lusser.util.home import make_home
from lusser_collector.client.address import Address, remove_address, write_address
from lusser_collector.client.direct import LocalConnection
from lusser_collector.client.hosts import is_loopback
from lusser_collector.client.lock_waiter import LockWaiter
from lusser_collector.client.remote import Client
from lusser_collector.errors import BadInput, HomeBusy, Unavailable
from lusser_collector.export.forwarding import check_targets, forwarding
from lusser_collector.export.targets import read_target
from lusser_collector.server import runtime
from lusser_collector.server.app import make_app
from lusser_collector.server.collector import Collector
from lusser_collector.server.dashboard import dashboard
from lusser_collector.server.notices.notifier import Notifier
from lusser_collector.server.notices.receivers import read_receiver, split_url
from lusser_collector.server.ports import authority, check_certificate, listen, port_of
from lusser_collector.server.settings import DASHBOARD_PORT, GRPC_PORT, HTTP_PORT, Settings
from lusser_collector.server.tokens import Tokens
from lusser_collector.store.maintenance.renewing import renew
from lusser_collector.store.maintenance.retention import Scheduler
from lusser_collector.store.store import Store

_log = logging.getLogger(__name__)

_LOOPBACK = "127.0.0.1"
_GRACE_SECONDS = 10
_SPOOL_SECONDS = 0.5
_REST_SECONDS = 2
_MAINTENANCE_SECONDS = 30
_LEARNING_SECONDS = 15


@dataclass(frozen=True)
class Serving:
    home: Path
    http_url: str
    grpc_url: str
    dashboard_url: str | None


def serve(
    settings: Settings, on_ready: Callable[[Serving], None], stop: threading.Event | None = None
) -> None:
    """Run a collector until `stop` is set or, without one, until Ctrl-C or SIGTERM."""
    home = make_home(settings.home)
    runtime.allow_many_connections()
    runtime.share_free_memory()
    runtime.favour_throughput()
    with ExitStack() as stack:
        stack.enter_context(runtime.each_warning_once())
        _check(settings, home)
        store = stack.enter_context(_take_store(home, settings))
        stop = stop or stack.enter_context(runtime.stop_on_signals())
        asyncio.run(_run(settings, store, on_ready, stop))


async def _run(
    settings: Settings,
    store: Store,
    on_ready: Callable[[Serving], None],
    stop: threading.Event,
) -> None:
    async with AsyncExitStack() as stack:

        def take(named: int | None, usual: int, flag: str) -> socket.socket:
            return stack.enter_context(listen(settings.host, named, usual, flag))

        def url(listener: socket.socket) -> str:
            host = {"0.0.0.0": _LOOPBACK, "::": "::1"}.get(settings.host, settings.host)
            scheme = "https" if settings.tls_cert else "http"
            return f"{scheme}://{authority(host, port_of(listener))}"

        # gRPC and the dashboard open their own sockets. These sockets reserve their ports until
        # then.
        http = take(settings.port, HTTP_PORT, "--port")
        rpc = take(settings.grpc_port, GRPC_PORT, "--grpc-port")
        page = settings.dashboard and take(
            settings.dashboard_port, DASHBOARD_PORT, "--dashboard-port"
        )
        serving = Serving(store.home, url(http), url(rpc), url(page) if page else None)

        targets = [read_target(url) for url in settings.forward]
        check_targets(targets, [one.getsockname()[:2] for one in (http, rpc, page) if one])

        # Local commands get a plain loopback listener, so they need neither TLS nor the network.
        local, local_url = None, serving.http_url
        if settings.tls_cert or not is_loopback(settings.host):
            local = stack.enter_context(listen(_LOOPBACK, 0, 0, "--port"))
            local_url = f"http://{authority(_LOOPBACK, port_of(local))}"

        address = Address(local_url, f"lusser_{secrets.token_urlsafe(32)}", os.getpid())
        collector = Collector(settings, store, address)
        collector.addresses = {
            "http": serving.http_url,
            "grpc": serving.grpc_url,
            "dashboard": serving.dashboard_url,
        }
        stack.callback(collector.close)
        stack.enter_context(forwarding(store, targets, collector.writers.is_busy))
        app = make_app(collector)
        await stack.enter_async_context(_http(app, http, stop, settings.tls_cert, settings.tls_key))
        if local:
            await stack.enter_async_context(_http(app, local, stop))
        write_address(store.home, address)
        stack.callback(remove_address, store.home)
        collector.every(_SPOOL_SECONDS, collector.intake.drain_spool)
        scheduler = Scheduler(store.maintenance, settings.limits, store.learner.score_new_runs)
        collector.every(_MAINTENANCE_SECONDS, scheduler)
        collector.every(_REST_SECONDS, store.rest)
        stack.callback(store.maintenance.stop)

        await stack.enter_async_context(_grpc(collector, settings, rpc))
        collector.listening.set()
        with suppress(Unavailable):  # the first write reports the same error
            await asyncio.to_thread(store.prepare)
        collector.every(_MAINTENANCE_SECONDS, lambda: renew(store))
        store.learner.is_paced = True
        collector.every(_LEARNING_SECONDS, store.learner.keep_up)
        stack.callback(store.learner.stop)
        if settings.notify:
            notifier = await asyncio.to_thread(_notifier, settings, store, serving)
            collector.problems = notifier.problems
            stack.enter_context(notifier.running())
        if page:
            page_url = url(page)
            page.close()
            await stack.enter_async_context(dashboard(settings, store.home, local_url, page_url))
        on_ready(serving)
        while not stop.is_set():
            await asyncio.sleep(0.1)
        collector.readers.abandon()  # shutdown waits for writes, but not for slow queries


def _notifier(settings: Settings, store: Store, serving: Serving) -> Notifier:
    receivers = [*map(read_receiver, settings.notify)]
    links_to = settings.dashboard_url or serving.dashboard_url
    return Notifier(store.home, LocalConnection(store), receivers, settings.notify_sql, links_to)


def _check(settings: Settings, home: Path) -> None:
    user_prices()  # fail at start; later, a mistake in the prices would only leave costs unknown
    if not any(Tokens(home)) and settings.needs_token:
        raise BadInput(
            "Beyond loopback, and with --require-token or --allowed-host, every caller needs a "
            "token, and this home has none. Make one with `lusser token add NAME --rights send`."
        )
    check_certificate(settings.tls_cert, settings.tls_key)
    if settings.notify_sql and not settings.notify:
        raise BadInput("--notify-sql has nowhere to post. Give --notify URL too.")
    if settings.dashboard_url:
        split_url(settings.dashboard_url, "--dashboard-url")
    if not settings.tls_cert and not is_loopback(settings.host):
        _log.warning("Without TLS, tokens and spans cross the network unencrypted.")


def _take_store(home: Path, settings: Settings) -> Store:
    workers = runtime.useful_workers() if settings.workers is None else settings.workers
    waiter = LockWaiter(home)
    while not (other := Client.of_home(home)):
        try:
            store = Store(home, "lusser serve", settings.archive, workers)
        except HomeBusy as busy:
            waiter.wait(busy)
        else:
            remove_address(home)  # left by a collector that was killed
            return store
    raise HomeBusy(
        f"A collector already serves {home} at {other.collector_url}. "
        "Use it, stop it, or set another LUSSER_HOME."
    )


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, stop: threading.Event) -> None:
        super().__init__(config)
        self._stop = stop

    async def on_tick(self, counter: int) -> bool:
        return await super().on_tick(counter) or self._stop.is_set()

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # `serve` handles signals, because it has several servers to stop


@asynccontextmanager
async def _http(
    app: Starlette,
    listener: socket.socket,
    stop: threading.Event,
    cert: Path | None = None,
    key: Path | None = None,
) -> AsyncIterator[None]:
    config = uvicorn.Config(
        app,
        ssl_certfile=cert,
        ssl_keyfile=key,
        ws="none",
        lifespan="off",
        log_config=None,
        log_level="error",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=75,  # the default, 5 s, closes just as a stock exporter sends again
        timeout_graceful_shutdown=_GRACE_SECONDS,
    )
    config.load()
    server = _Server(config, stop)
    running = asyncio.create_task(server.serve([listener]))
    try:
        yield
    finally:
        server.should_exit = True
        await running


@asynccontextmanager
async def _grpc(
    collector: Collector, settings: Settings, placeholder: socket.socket
) -> AsyncIterator[None]:
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # it would log every failed handshake
    # In a thread, so that HTTP accepts spans while gRPC loads.
    rpc = await asyncio.to_thread(importlib.import_module, "lusser_collector.server.rpc")
    host, port = placeholder.getsockname()[:2]
    placeholder.close()
    server = await rpc.start_grpc(collector, settings, host, port)
    try:
        yield
    finally:
        await server.stop(_GRACE_SECONDS)
