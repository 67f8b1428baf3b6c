"""Who is calling, and what they may do.

On loopback, by default, a caller with no token may send and read. One with an unknown token may
only send, because the token may be another vendor's key. When tokens are needed, both get only
/healthz.

The home's owner may do everything. That is whoever can read `collector.json`, whose secret is new
at each start. Commands send the secret only after the server has proved that it knows it. With TLS,
or beyond loopback, a further plain port on loopback serves the owner's commands and the dashboard.

A request from a web page is refused, except a proxy's own page on Jaeger's routes. `Host` must be a
name for loopback or a container's host. When tokens are needed, it may also be an IP address or an
allowed host, or any name if none is listed.
"""

import hmac
from collections.abc import Mapping
from dataclasses import dataclass

from lusser_collector.client.hosts import hostname, is_address, is_loopback
from lusser_collector.client.owner import owner_name
from lusser_collector.common.records import OWNER, Sender
from lusser_collector.errors import Denied
from lusser_collector.server.settings import Settings
from lusser_collector.server.tokens import READ, REVIEW, RIGHTS, SEND, Tokens

OWN = "own"  # held only by the home's owner; no token can have it

# How a container of Docker or Podman names this machine. No web site can own a name in .internal.
_FROM_CONTAINERS = ("host.docker.internal", "host.containers.internal")


class UnknownCaller(Denied):
    """No token where one is needed, or a token that the collector does not know."""


@dataclass(frozen=True)
class Caller:
    name: str | None
    rights: tuple[str, ...]
    roles: tuple[str, ...] = ()

    @property
    def sender(self) -> Sender:
        return OWNER if OWN in self.rights else Sender(self.name, REVIEW in self.rights)

    def recorded_name(self, claimed: str | None) -> str | None:
        """The name to store.

        Only the owner may claim another name, as they could edit the files anyway.
        """
        return claimed if claimed and OWN in self.rights else self.name

    def require(self, right: str) -> None:
        if right in self.rights:
            return
        if right == OWN:
            raise Denied("Only the home's owner may do this. Run it where the collector runs.")
        who = f"The token {self.name!r}" if self.name else "A caller without a token"
        raise Denied(
            f"{who} has no right to {right}. "
            f"Make a token with `lusser token add NAME --rights {right}`, and set LUSSER_TOKEN."
        )


_ANYONE_LOCAL = Caller(None, (SEND, READ))


class Authenticator:
    def __init__(self, settings: Settings, tokens: Tokens, owner_secret: str) -> None:
        self._tokens = tokens
        self._needs_token = settings.needs_token
        self._hosts = {hostname(host) for host in settings.allowed_hosts}
        self._owner_secret = owner_secret.encode()
        self._owner = Caller(owner_name(), (*RIGHTS, OWN))

    def refuse_browsers(self, headers: Mapping[str, str], *, proxied: bool = False) -> None:
        """Refuses cross-site requests and DNS rebinding, by which a web page could reach us.

        With `proxied`, a page may ask its own server. The collector serves no page, so that server
        is a proxy that someone has pointed at the collector.
        """
        sites = ("none", "same-origin") if proxied else ("none",)
        if "origin" in headers or headers.get("sec-fetch-site", "none") not in sites:
            raise Denied("Web pages may not call the collector. Send this from a server.")
        host = hostname(headers.get("host", ""))
        if is_loopback(host) or host in _FROM_CONTAINERS or host in self._hosts:
            return
        # A web page has no token, so `--allowed-host` is optional when tokens are required.
        if not (self._needs_token and (not self._hosts or is_address(host))):
            raise Denied(
                "The collector does not answer to that host name. "
                "Use localhost, or add the name with `lusser serve --allowed-host`."
            )

    def authenticate(self, headers: Mapping[str, str], right: str | None) -> Caller:
        caller = self._identify(headers, right)
        if right:
            caller.require(right)
        return caller

    def _identify(self, headers: Mapping[str, str], right: str | None) -> Caller:
        scheme, _, secret = headers.get("authorization", "").strip().partition(" ")
        secret = secret.strip() if scheme.lower() == "bearer" else ""
        if hmac.compare_digest(secret.encode(errors="replace"), self._owner_secret):
            return self._owner
        if secret and (token := self._tokens.find(secret)):
            return Caller(token["name"], tuple(token["rights"]), tuple(token["roles"]))
        # An unknown token may send spans, because exporters often still carry another vendor's key.
        if not self._needs_token and (not secret or right == SEND):
            return _ANYONE_LOCAL
        raise UnknownCaller(
            f"The collector {'does not know this' if secret else 'needs a'} token. Make one with "
            "`lusser token add`, and set LUSSER_TOKEN or send `Authorization: Bearer TOKEN`."
        )
