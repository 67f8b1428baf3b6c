"""Another system's address, with the headers and TLS files that are for it alone."""

import base64
import re
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote, urlsplit

from lusser.telemetry.endpoints import TRACES_PATH, Endpoint
from lusser_collector.client import protocol
from lusser_collector.errors import BadInput

ZIPKIN_PATH = "/api/v2/spans"

_TIMEOUT = 30.0
_PORTS = {"http": 80, "https": 443, "grpc": 4317, "grpcs": 4317}
_FILES = ("tls.ca", "tls.cert", "tls.key")
_HEADER = re.compile(r"[a-z0-9_-]+")


@dataclass(frozen=True)
class Target:
    label: str  # the address without credentials, which is safe to log and to store
    scheme: str
    host: str
    port: int
    query: str = field(repr=False)
    headers: dict[str, str] = field(repr=False)
    files: dict[str, Path]

    @property
    def is_grpc(self) -> bool:
        return self.scheme.startswith("grpc")

    @property
    def is_zipkin(self) -> bool:
        return self.label.endswith(ZIPKIN_PATH)

    @property
    def endpoint(self) -> Endpoint:
        headers, url = self.headers, self.label + (self.query and f"?{self.query}")
        if self.is_grpc:
            host = f"[{self.host}]" if ":" in self.host else self.host
            url = f"{self.scheme.replace('grpc', 'http')}://{host}:{self.port}"
        else:
            media_type = protocol.JSON if self.is_zipkin else protocol.PROTOBUF
            headers = headers | {"content-type": media_type}
        ca, cert, key = (str(self.files[name]) if name in self.files else None for name in _FILES)
        return Endpoint(url, self.is_grpc, headers, None, _TIMEOUT, ca, cert, key, label=self.label)

    @property
    def advice(self) -> str:
        """What to try if it accepts nothing. OpenTelemetry writes gRPC as http://host:4317."""
        if self.port == _PORTS["grpc"] and not self.is_grpc:
            return "That port is usually gRPC's: write grpc:// or grpcs://"
        return "Check the address and its headers"


def read_target(url: str) -> Target:
    """From `URL#name=value&...`. Errors never quote the URL, which may hold a credential."""
    url, port = url.strip(), None
    with suppress(ValueError):
        has_scheme = "://" in url.partition("#")[0]
        parts = urlsplit(url if has_scheme else f"http://{url}")
        # A bare word is no host: it may be a token, cut off at the blank in "Bearer TOKEN".
        port = _PORTS.get(parts.scheme) if has_scheme and parts.port is None else parts.port
    if (
        not port
        or parts.scheme not in _PORTS
        or not parts.hostname
        or re.search(r"\s", parts.netloc)
    ):
        raise BadInput(
            "A target's URL is not usable. Write it like http://localhost:4318 or "
            "grpc://localhost:4317 (https and grpcs use TLS), with %20 for a blank in a header."
        )
    label = f"{parts.scheme}://{parts.netloc.rpartition('@')[2].lower()}"
    if not parts.scheme.startswith("grpc"):
        path = parts.path.rstrip("/")
        label += path if path.endswith((TRACES_PATH, ZIPKIN_PATH)) else path + TRACES_PATH
    options = dict(_option(label, text) for text in parts.fragment.split("&") if text)
    files = {name: Path(options.pop(name)).expanduser() for name in _FILES if name in options}
    _check_files(label, files)
    if parts.username:
        login = f"{unquote(parts.username)}:{unquote(parts.password or '')}".encode()
        options.setdefault("authorization", f"Basic {base64.b64encode(login).decode()}")
    return Target(label, parts.scheme, parts.hostname, port, parts.query, options, files)


def _option(label: str, text: str) -> tuple[str, str]:
    name, equals, value = (unquote(part).strip() for part in text.partition("="))
    name = name.lower()
    is_header = _HEADER.fullmatch(name) and value.isascii() and value.isprintable()
    if not equals or not (name in _FILES or is_header):
        raise BadInput(
            f"An option of {label} is neither a header nor one of {', '.join(_FILES)}. "
            "Write them like URL#X-Scope-OrgID=team&tls.ca=ca.pem."
        )
    return name, value


def _check_files(label: str, files: dict[str, Path]) -> None:
    if files and not label.startswith(("https:", "grpcs:")):
        raise BadInput(f"{label} has TLS files, but does not use TLS. Write https:// or grpcs://.")
    if ("tls.cert" in files) != ("tls.key" in files):
        raise BadInput(f"{label} has half a client certificate. Give both tls.cert and tls.key.")
    for name, path in files.items():
        if not path.is_file():
            raise BadInput(f"The {name} of {label}, {path}, is not a file. Check its path.")
