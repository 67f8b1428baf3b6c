"""What the environment says about the dashboard.

In LUSSER_REVIEWERS, `name:role` gives a reviewer a role, and `*` stands for everyone.
LUSSER_TRUSTED_PROXIES takes addresses or networks.
"""

import os
from dataclasses import dataclass
from ipaddress import IPv4Network, IPv6Network, ip_network

from lusser_collector.client.hosts import hostname, is_loopback
from lusser_collector.errors import BadInput


@dataclass(frozen=True)
class DashboardSettings:
    collector_url: str | None
    needs_sign_in: bool
    allowed_hosts: frozenset[str]
    user_header: str | None
    proxies: tuple[IPv4Network | IPv6Network, ...]
    reviewers: tuple[tuple[str, str], ...]  # a name, and a role or ""
    trace_url: str | None


def read_settings() -> DashboardSettings:
    user_header = os.environ.get("LUSSER_USER_HEADER", "").strip().lower()
    hosts = {hostname(host) for host in _list("LUSSER_ALLOWED_HOSTS")}
    elsewhere = user_header or not all(map(is_loopback, hosts))
    return DashboardSettings(
        collector_url=os.environ.get("LUSSER_URL") or None,
        needs_sign_in=bool(os.environ.get("LUSSER_REQUIRE_TOKEN") or elsewhere),
        allowed_hosts=frozenset(hosts),
        user_header=user_header or None,
        proxies=_proxies(),
        reviewers=tuple(each.partition(":")[::2] for each in _list("LUSSER_REVIEWERS")),
        trace_url=_trace_url(),
    )


def _list(name: str) -> tuple[str, ...]:
    return tuple(filter(None, map(str.strip, os.environ.get(name, "").split(","))))


def _proxies() -> tuple[IPv4Network | IPv6Network, ...]:
    try:
        return tuple(map(ip_network, _list("LUSSER_TRUSTED_PROXIES") or ("127.0.0.1", "::1")))
    except ValueError as error:
        raise BadInput(
            f"LUSSER_TRUSTED_PROXIES cannot be read ({error}). Write it like 10.0.0.5,10.1.0.0/16."
        ) from None


def _trace_url() -> str | None:
    template = os.environ.get("LUSSER_TRACE_URL", "").strip()
    if template and not (template.startswith(("http://", "https://")) and "{trace_id}" in template):
        raise BadInput(
            "LUSSER_TRACE_URL is not a link with {trace_id} in it. "
            "Write it like http://localhost:16686/trace/{trace_id}."
        )
    return template or None
