"""Remote endpoints, and the environment variables that name them.

Each `OTEL_EXPORTER_OTLP_*` variable also has its `OTEL_EXPORTER_OTLP_TRACES_*` form. The timeout
and the certificates apply to `LUSSER_URL` too, and the other options only to the OTLP endpoint. An
address that both name gets one copy of each span. `OTEL_TRACES_EXPORTER` without `otlp` switches
the OTLP endpoint off.
"""

import ipaddress
import logging
import math
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any
from urllib.parse import urlsplit

from opentelemetry.util.re import parse_env_headers

TRACES_PATH = "/v1/traces"

_PREFIXES = ("OTEL_EXPORTER_OTLP_TRACES_", "OTEL_EXPORTER_OTLP_")
_OPTIONS = (
    *("PROTOCOL", "HEADERS", "TIMEOUT", "COMPRESSION", "INSECURE"),
    *("CERTIFICATE", "CLIENT_KEY", "CLIENT_CERTIFICATE"),
)
_DEFAULT_TIMEOUT = 10.0
_LONGEST_TIMEOUT = 120.0

_log = logging.getLogger("lusser")


@dataclass(frozen=True)
class Endpoint:
    """An OTLP receiver. It is reached over TLS if its URL starts with https."""

    url: str = field(repr=False)
    grpc: bool = False
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)  # names in lower case
    compression: str | None = None  # gzip or deflate
    timeout: float = _DEFAULT_TIMEOUT  # seconds
    ca_file: str | None = None
    cert_file: str | None = None
    key_file: str | None = None
    credential_provider: str | None = None  # an entry point that gives gRPC's credentials
    label: str = ""  # the address without credentials, which is safe to log and to store
    account: str = field(default="", repr=False)  # the headers that choose a vendor's account

    @property
    def is_loopback(self) -> bool:
        """Whether it is on this machine, where no proxy should see its spans and its token."""
        host = (urlsplit(self.url).hostname or "").removesuffix(".")
        with suppress(ValueError):
            address = ipaddress.ip_address(host)
            return address.is_loopback or address.is_unspecified
        return host == "localhost" or host.endswith(".localhost")


def endpoint_settings() -> dict[str, str]:
    """All that the environment says about endpoints. It is quick, as every run reads it."""
    settings = {"URL": _variable("LUSSER_URL"), "ENDPOINT": _otlp("ENDPOINT")}
    if not any(settings.values()):
        return {}
    provider = "OTEL_PYTHON_EXPORTER_OTLP_GRPC_{}CREDENTIAL_PROVIDER".format
    return settings | {
        **{name: _otlp(name) for name in _OPTIONS},
        "TRACES_ENDPOINT": _variable("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"),
        "EXPORTERS": _variable("OTEL_TRACES_EXPORTER"),
        "TOKEN": _variable("LUSSER_TOKEN"),
        "PROVIDER": _variable(provider("TRACES_")) or _variable(provider("")),
    }


def named_endpoints(settings: Mapping[str, str]) -> list[Endpoint]:
    if not settings:
        return []
    shared: dict[str, Any] = {
        "timeout": _timeout(settings["TIMEOUT"]),
        "ca_file": settings["CERTIFICATE"] or None,
        "cert_file": settings["CLIENT_CERTIFICATE"] or None,
        "key_file": settings["CLIENT_KEY"] or None,
    }
    standard = _standard(settings, shared)
    others = [standard] if standard else []
    if not settings["URL"]:
        return others
    url = _traces_url(settings["URL"])
    token = {"authorization": f"Bearer {settings['TOKEN']}"} if settings["TOKEN"] else {}
    if standard and _address(standard.url) == _address(url):
        return [replace(standard, url=url, label=_label(url), headers={**standard.headers} | token)]
    return [Endpoint(url, headers=token, label=_label(url), **shared), *others]


def _variable(name: str) -> str:
    return os.environ.get(name, "").strip()


def _otlp(name: str) -> str:
    return _variable(_PREFIXES[0] + name) or _variable(_PREFIXES[1] + name)


def _standard(settings: Mapping[str, str], shared: dict[str, Any]) -> Endpoint | None:
    """The endpoint of `OTEL_EXPORTER_OTLP_*`. The headers in those variables go nowhere else."""
    given = settings["ENDPOINT"]
    if not given or "otlp" not in (settings["EXPORTERS"].lower() or "otlp"):
        return None
    if grpc := settings["PROTOCOL"].lower() == "grpc":
        scheme, _, address = given.rpartition("://")
        insecure = settings["INSECURE"].lower() or ("true" if scheme == "http" else "false")
        url = f"{'http' if insecure == 'true' and scheme != 'https' else 'https'}://{address}"
        if scheme not in ("", "http", "https") or given.startswith("unix:"):
            url = f"{url.partition(':')[0]}:///{given}"  # one of gRPC's own, such as dns:///host
    else:
        url = given = _with_scheme(given) if settings["TRACES_ENDPOINT"] else _traces_url(given)
    return Endpoint(
        url,
        grpc,
        parse_env_headers(settings["HEADERS"], liberal=True),
        _compression(settings["COMPRESSION"].lower()),
        credential_provider=settings["PROVIDER"] or None,
        label=_label(given),
        account=settings["HEADERS"],
        **shared,
    )


def _compression(name: str) -> str | None:
    if name not in ("", "none", "gzip", "deflate"):
        _log.warning("OTEL_EXPORTER_OTLP_COMPRESSION=%r is ignored. Use gzip or none.", name)
    return name if name in ("gzip", "deflate") else None


def _timeout(text: str) -> float:
    """The specification uses milliseconds and the SDK seconds, so the size decides the unit."""
    with suppress(ValueError):
        if 0 < (number := float(text or _DEFAULT_TIMEOUT)) <= math.inf:
            return min(number / 1000 if number >= 1000 else number, _LONGEST_TIMEOUT)
    _log.warning("OTEL_EXPORTER_OTLP_TIMEOUT=%r is ignored. Give milliseconds, as in 10000.", text)
    return _DEFAULT_TIMEOUT


def _traces_url(base: str) -> str:
    return _with_scheme(base.rstrip("/")).removesuffix(TRACES_PATH) + TRACES_PATH


def _with_scheme(url: str) -> str:
    return url if "://" in url else f"http://{url}"


def _label(url: str) -> str:
    scheme, separator, rest = url.partition("?")[0].rpartition("://")
    return (scheme + separator + rest.rpartition("@")[2]).encode(errors="replace").decode()


def _address(url: str) -> object:
    """Equal for two spellings of one address."""
    try:
        parts = urlsplit(url)
        port = parts.port or (443 if parts.scheme == "https" else 80)
    except ValueError:
        return url
    host = "localhost" if parts.hostname in ("127.0.0.1", "::1") else parts.hostname
    return parts.scheme, host, port, parts.path.rstrip("/")
