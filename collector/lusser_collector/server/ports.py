"""Listening sockets and their certificate, for the collector and the dashboard."""

import errno
import logging
import os
import socket
import ssl
from pathlib import Path

from lusser_collector.errors import BadInput

_PROBE_SECONDS = 0.25

_log = logging.getLogger(__name__)


def listen(host: str, named: int | None, usual: int, flag: str) -> socket.socket:
    """Listen on the port that the user named, or else the usual one, or else a free one."""
    port = usual if named is None else named
    if not 0 <= port <= 65535:  # getaddrinfo would wrap a larger number around
        raise BadInput(f"There is no port {port}. Choose another with {flag}.")
    try:
        if port:
            _check_free(host, port)
        return _listen(host, port)
    except (OSError, UnicodeError) as error:
        code = getattr(error, "errno", None)
        if code not in (errno.EADDRINUSE, errno.EACCES):
            raise BadInput(
                f"Cannot listen on {host} ({getattr(error, 'strerror', error)}). "
                "Give --host an address of this machine, such as 127.0.0.1 or 0.0.0.0."
            ) from None
        if named is not None:
            why = "is in use" if code == errno.EADDRINUSE else "is not allowed to this user"
            raise BadInput(f"Port {port} {why}. Choose another with {flag}.") from None
    free = _listen(host, 0)
    _log.warning("Port %d is in use, so %s is %d instead.", usual, flag, port_of(free))
    return free


def check_certificate(cert: Path | None, key: Path | None) -> None:
    if bool(cert) != bool(key):
        raise BadInput("TLS needs a certificate and its key. Give both --tls-cert and --tls-key.")
    if cert:
        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(cert, key, password="")
        except OSError as error:
            raise BadInput(
                f"{cert} and {key} cannot be used ({error.strerror}). "
                "Give a PEM certificate and its unencrypted key."
            ) from None


def port_of(listener: socket.socket) -> int:
    return int(listener.getsockname()[1])


def authority(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _check_free(host: str, port: int) -> None:
    """macOS lets one program listen on 127.0.0.1 while another has that port on 0.0.0.0.

    So a port is free only if it can be bound, and nothing answers there.
    """
    with _listen(host, port) as trial:
        family, address = trial.family, trial.getsockname()
    with socket.socket(family) as probe:
        probe.settimeout(_PROBE_SECONDS)
        if probe.connect_ex(address) == 0:
            raise OSError(errno.EADDRINUSE, os.strerror(errno.EADDRINUSE))


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    both = host == "::" and socket.has_dualstack_ipv6()
    address = socket.getaddrinfo(host, port, family, socket.SOCK_STREAM)[0][4]
    made = socket.create_server(address, family=family, backlog=2048, dualstack_ipv6=both)
    # asyncio turns Nagle's algorithm off only on a socket that says it is TCP. Left on, it adds
    # 40 ms to every answer.
    return socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP, made.detach())
