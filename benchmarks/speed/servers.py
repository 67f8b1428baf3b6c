"""Lusser and MLflow, each started on loopback in a folder of its own, and sent the same bytes."""

import http.client
import os
import signal
import socket
import sqlite3
import subprocess
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path
from typing import Self

from benchmarks.speed.load import TRUTH, make_load
from lusser_collector import History

LUSSER = (sys.executable, "-m", "lusser_cli")
EXPORTER_TIMEOUT = 10  # seconds, after which a stock exporter gives up

_HEADERS = {"Content-Type": "application/x-protobuf", "x-mlflow-experiment-id": "0"}


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def environment(**settings: str) -> dict[str, str]:
    theirs = ("LUSSER_", "OTEL_", "PYTHONDONTWRITEBYTECODE")
    return {name: os.environ[name] for name in os.environ if not name.startswith(theirs)} | settings


class Server:
    def __init__(self, folder: Path, port: int, command: list[str], env: dict[str, str]) -> None:
        self.folder, self.port = folder, port
        folder.mkdir(parents=True, exist_ok=True)
        self.first = make_load(10, seed=time.time_ns())
        started = time.perf_counter()
        with (folder.parent / f"{folder.name}.log").open("ab") as log:
            self.process = subprocess.Popen(
                command, cwd=folder, env=env, stdout=log, stderr=log, start_new_session=True
            )
        while not self._accepts(self.first.bodies[0]):
            if self.process.poll() is not None or time.perf_counter() - started > 180:
                self.__exit__()
                raise RuntimeError(f"{command[0]} did not start: {Path(log.name).read_text()}")
            time.sleep(0.02)
        self.start_seconds = time.perf_counter() - started

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGTERM)
        self.process.wait(120)

    def connect(self, timeout: float = 300) -> closing[http.client.HTTPConnection]:
        return closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=timeout))

    def post(self, connection: http.client.HTTPConnection, body: bytes) -> int:
        connection.request("POST", "/v1/traces", body, _HEADERS)
        with connection.getresponse() as response:
            response.read()
            return response.status

    def send(self, bodies: Iterable[bytes], connections: int = 2) -> None:
        waiting, turn = iter(bodies), threading.Lock()

        def work(_: int) -> None:
            with self.connect() as connection:
                while True:
                    with turn:
                        body = next(waiting, None)
                    if body is None:
                        return
                    if (status := self.post(connection, body)) != 200:
                        raise RuntimeError(f"The server answered {status}.")

        with ThreadPoolExecutor(connections) as pool:
            list(pool.map(work, range(connections)))

    def disk_bytes(self) -> int:
        return sum(path.stat().st_size for path in self.folder.rglob("*") if path.is_file())

    def runs(self) -> int:
        raise NotImplementedError

    def _accepts(self, body: bytes) -> bool:
        with suppress(OSError), self.connect() as connection:
            return self.post(connection, body) == 200
        return False


class Lusser(Server):
    def __init__(self, folder: Path, *, dashboard: bool = False) -> None:
        port, page = free_port(), free_port()
        self.dashboard_url = f"http://127.0.0.1:{page}"
        self.history = History(folder)
        options = ["--dashboard-port", str(page)] if dashboard else ["--no-dashboard"]
        command = [*LUSSER, "serve", "--port", str(port), "--grpc-port", "0", *options]
        super().__init__(folder, port, command, environment(LUSSER_HOME=str(folder)))

    def runs(self) -> int:
        return self.history.sql("select count(*) as n from runs")["n"][0].as_py()

    def found(self) -> Counter[str]:
        return Counter({name: int(n) for name, n in self.history.sql(TRUTH).to_pylist()[0].items()})

    def check(self, truth: Counter[str]) -> None:
        if (found := self.found()) != truth:
            raise AssertionError(f"Planted {truth}, but found {found}.")

    def peak_bytes(self) -> int:
        """The collector's peak and its workers', with their shared libraries counted once."""
        lists = Path(f"/proc/{self.process.pid}/task").glob("*/children")
        workers = [pid for each in lists for pid in each.read_text().split()]
        theirs = sum(_memory(pid, "VmHWM") - _memory(pid, "RssFile") for pid in workers)
        return _memory(self.process.pid, "VmHWM") + theirs


def _memory(pid: int | str, measure: str) -> int:
    return int(Path(f"/proc/{pid}/status").read_text().split(f"{measure}:")[1].split()[0]) * 1024


class MLflow(Server):
    def __init__(self, folder: Path, program: Path) -> None:
        port = free_port()
        command = [str(program), "server", "--host", "127.0.0.1", "--port", str(port)]
        command += ["--workers", "1", "--backend-store-uri", "sqlite:///mlflow.db"]
        env = environment(
            MLFLOW_DISABLE_TELEMETRY="true",
            MLFLOW_MODEL_CATALOG_URI="",
            MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false",
        )
        super().__init__(folder, port, command, env)

    def runs(self) -> int:
        with closing(sqlite3.connect(self.folder / "mlflow.db", timeout=60)) as database:
            return database.execute("select count(*) from trace_info").fetchone()[0]
