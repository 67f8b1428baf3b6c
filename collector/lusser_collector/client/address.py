"""The private file through which a home's owner finds its running collector."""

import hmac
import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

from lusser_collector.common.durable import ADDRESS_FILE, remove, write_private


@dataclass(frozen=True)
class Address:
    url: str  # always plain HTTP on loopback
    secret: str = field(repr=False)  # the owner's token, new at each start
    pid: int

    def proof(self, challenge: str) -> str:
        """Shows that a server knows the secret, before the secret or any data is sent to it."""
        return hmac.new(self.secret.encode(), challenge.encode(), "sha256").hexdigest()


def read_address(home: Path) -> Address | None:
    """The address may be stale, because a killed collector leaves the file behind.

    Check `proof` before trusting it.
    """
    try:
        found = json.loads((home / ADDRESS_FILE).read_bytes())
        return Address(str(found["url"]), str(found["secret"]), int(found["pid"]))
    except (OSError, ValueError, KeyError, TypeError):
        return None


def write_address(home: Path, address: Address) -> None:
    write_private(home / ADDRESS_FILE, json.dumps(asdict(address)))


def remove_address(home: Path) -> None:
    remove(home / ADDRESS_FILE)
