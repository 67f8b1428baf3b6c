"""A throw-away PostgreSQL on loopback, and a proxy for it, for tests and benchmarks."""

import importlib.util
import os
import select
import shutil
import signal
import socket
import socketserver
import subprocess
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit


def find_programs() -> Path | None:
    """The folder of initdb and pg_ctl. None if they, or psycopg, are not installed."""
    found = [shutil.which("initdb"), *sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))]
    programs = [Path(program).resolve().parent for program in found if program]
    return programs[-1] if programs and importlib.util.find_spec("psycopg") else None


@dataclass(frozen=True)
class Cluster:
    url: str
    pid: int

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Stop the server's processes. The kernel still accepts connections and data for them."""
        import psycopg

        stopped = [self.pid]
        try:
            with psycopg.connect(self.url, autocommit=True) as connection:
                os.kill(self.pid, signal.SIGSTOP)
                others = "select pid from pg_stat_activity where pid != pg_backend_pid()"
                stopped += [pid for (pid,) in connection.execute(others)]
            _signal(stopped, signal.SIGSTOP)
            yield
        finally:
            _signal(stopped, signal.SIGCONT)


@contextmanager
def cluster(*, fsync: bool = True) -> Iterator[Cluster]:
    if not (programs := find_programs()):
        raise SystemExit("PostgreSQL's initdb or psycopg is missing. Install both.")
    owner = "postgres" if os.geteuid() == 0 else None  # PostgreSQL will not run as root.
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder:
        if owner:
            shutil.chown(folder, owner)

        def run(program: str, *arguments: str) -> None:
            command = [programs / program, "-D", f"{folder}/data", *arguments]
            subprocess.run(command, user=owner, cwd=folder, check=True, capture_output=True)

        run("initdb", "--no-sync", "--auth=trust", "--username=lusser", "--encoding=UTF8")
        settings = f"-h 127.0.0.1 -p {port} -k {folder}" + ("" if fsync else " -F")
        run("pg_ctl", "start", "--wait", "-l", f"{folder}/log", "-o", settings)
        try:
            pid = int(Path(folder, "data", "postmaster.pid").read_text().split()[0])
            yield Cluster(f"postgresql://lusser@127.0.0.1:{port}/postgres", pid)
        finally:
            run("pg_ctl", "stop", "--mode=immediate")


class Proxy(socketserver.ThreadingTCPServer):
    """Stands where a pooler would. It counts round trips, and can hold traffic back."""

    daemon_threads = True

    def __init__(self, url: str) -> None:
        super().__init__(("127.0.0.1", 0), _Relay)
        self.port = urlsplit(url).port or 5432
        self.url = url.replace(f":{self.port}/", f":{self.server_address[1]}/")
        self.requests: list[bytes] = []  # the start of each round trip
        self.before_request: Callable[[bytes], object] = lambda request: None
        self.before_answer: Callable[[bytes], object] = lambda request: None
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def server_close(self) -> None:
        self.shutdown()
        super().server_close()


class _Relay(socketserver.BaseRequestHandler):
    server: Proxy

    def handle(self) -> None:
        proxy, client, request, answered = self.server, self.request, b"", True
        with socket.create_connection(("127.0.0.1", proxy.port)) as database, suppress(OSError):
            for side in (client, database):
                side.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            while True:
                source = select.select([client, database], [], [])[0][0]
                if not (data := source.recv(1 << 20)):
                    return
                if source is database:
                    proxy.before_answer(request)
                    client.sendall(data)
                else:
                    if answered:
                        proxy.requests.append(request := data)
                    proxy.before_request(data)
                    database.sendall(data)
                answered = source is database


def _signal(pids: list[int], number: int) -> None:
    for pid in pids:
        with suppress(ProcessLookupError):
            os.kill(pid, number)
