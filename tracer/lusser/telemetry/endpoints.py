"""Which remote endpoints the environment names."""

import os
from dataclasses import dataclass, field
from urllib.parse import urlsplit

TRACES_PATH = "/v1/traces"
_LOOPBACK = ("localhost", "127.0.0.1", "::1")


@dataclass(frozen=True)
class Endpoint:
    url: str = field(repr=False)
    grpc: bool = False
    token: str | None = field(default=None, repr=False)
    standard: bool = True
    """Whether `OTEL_EXPORTER_OTLP_*` names it. The headers in those variables go nowhere else."""

    @property
    def label(self) -> str:
        """The address without credentials, which is safe to log and to store."""
        scheme, separator, rest = self.url.partition("?")[0].rpartition("://")
        return (scheme + separator + rest.rpartition("@")[2]).encode(errors="replace").decode()


def otlp_setting(name: str) -> str:
    value = os.environ.get(f"OTEL_EXPORTER_OTLP_TRACES_{name}")
    return (value or os.environ.get(f"OTEL_EXPORTER_OTLP_{name}", "")).strip()


def named_endpoints() -> list[Endpoint]:
    standard = _standard()
    url = os.environ.get("LUSSER_URL", "").strip().rstrip("/")
    if not url:
        return [standard] if standard else []
    url = _with_scheme(url).removesuffix(TRACES_PATH) + TRACES_PATH
    token = os.environ.get("LUSSER_TOKEN", "").strip() or None
    if standard and _address(standard.url) == _address(url):
        return [Endpoint(url, token=token)]
    own = Endpoint(url, token=token, standard=False)
    return [own, standard] if standard else [own]


def _standard() -> Endpoint | None:
    if not (url := otlp_setting("ENDPOINT")):
        return None
    if otlp_setting("PROTOCOL").lower() == "grpc":
        return Endpoint(url, grpc=True)
    if not os.environ.get("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"):
        url = url.rstrip("/").removesuffix(TRACES_PATH) + TRACES_PATH
    return Endpoint(_with_scheme(url))


def _with_scheme(url: str) -> str:
    return url if "://" in url else f"http://{url}"


def _address(url: str) -> object:
    try:
        parts = urlsplit(url)
        port = parts.port or (443 if parts.scheme == "https" else 80)
    except ValueError:
        return url
    host = "localhost" if parts.hostname in _LOOPBACK else parts.hostname
    return parts.scheme, host, port, parts.path.rstrip("/")
