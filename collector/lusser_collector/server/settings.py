"""How a collector is set up."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from lusser_collector.client.hosts import is_loopback
from lusser_collector.store.maintenance.limits import Limits

HTTP_PORT = 4318
GRPC_PORT = 4317
DASHBOARD_PORT = 8501


@dataclass(frozen=True, kw_only=True)
class Settings:
    """A port of None is the usual one, or a free one if that is taken; 0 is any free one."""

    home: Path | None = None
    host: str = "127.0.0.1"
    port: int | None = None
    grpc_port: int | None = None
    dashboard_port: int | None = None
    dashboard: bool = True
    open_browser: bool = False
    tls_cert: Path | None = None
    tls_key: Path | None = None
    require_token: bool = False
    allowed_hosts: Sequence[str] = ()
    verdicts_from: Sequence[str] = ()
    max_request_mib: int = 64
    workers: int | None = None  # None chooses by the number of cores
    forward: Sequence[str] = field(default=(), repr=False)  # URLs, which may hold credentials
    notify: Sequence[str] = field(default=(), repr=False)  # webhooks, whose URLs are passwords
    notify_sql: Sequence[Path] = ()
    dashboard_url: str | None = None  # as people reach it, for the links in notices
    limits: Limits = field(default_factory=Limits)
    archive: Path | None = None

    @property
    def needs_token(self) -> bool:
        return self.require_token or bool(self.allowed_hosts) or not is_loopback(self.host)
