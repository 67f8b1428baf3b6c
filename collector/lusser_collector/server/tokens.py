"""Named tokens and their rights. The home keeps only their hashes."""

import hashlib
import json
import re
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TypedDict

from filelock import FileLock

from lusser.util.home import make_home
from lusser_collector.common.durable import read_saved, write_private
from lusser_collector.errors import BadInput

SEND, READ, REVIEW = RIGHTS = ("send", "read", "review")

_FORMAT = 1
_NAME = re.compile(r"\w[\w .@+-]{0,99}")


class Token(TypedDict):
    name: str
    rights: list[str]
    roles: list[str]  # an approval can require one of these roles
    created_at: str


class Tokens:
    """Rereads the file when it changes, so a change applies to the collector's next request."""

    def __init__(self, home: Path) -> None:
        self._path = home / "tokens.json"
        self._cache: tuple[object, dict[str, Token]] = (None, {})

    def __iter__(self) -> Iterator[Token]:
        return iter(self._by_hash().values())

    def find(self, secret: str) -> Token | None:
        return self._by_hash().get(_hash(secret))

    def add(self, name: str, rights: Iterable[str], roles: Iterable[str] = ()) -> str:
        """Make a token and return its secret, which cannot be shown again."""
        wanted = {right.strip().lower() for right in rights}
        if not wanted or wanted - {*RIGHTS}:
            raise BadInput(f"Give one or more of these rights: {', '.join(RIGHTS)}.")
        if not _NAME.fullmatch(name) or name != name.strip():
            raise BadInput("Name the token with up to 100 letters, digits, spaces and . @ + - _")
        secret = f"lusser_{secrets.token_urlsafe(32)}"
        with self._editing() as tokens:
            if any(token["name"].casefold() == name.casefold() for token in tokens.values()):
                raise BadInput(f"There is a token named {name!r}. Remove it, or use another name.")
            tokens[_hash(secret)] = Token(
                name=name,
                rights=[right for right in RIGHTS if right in wanted],
                roles=sorted({*roles}),
                created_at=datetime.now(UTC).isoformat(timespec="seconds"),
            )
        return secret

    def remove(self, name: str) -> None:
        with self._editing() as tokens:
            hashes = {token["name"]: key for key, token in tokens.items()}
            if name not in hashes:
                raise BadInput(f"No token is named {name!r}. See `lusser token list`.")
            del tokens[hashes[name]]

    @contextmanager
    def _editing(self) -> Iterator[dict[str, Token]]:
        make_home(self._path.parent)
        with FileLock(self._path.with_suffix(".lock"), timeout=10):
            tokens = dict(self._by_hash())
            yield tokens
            write_private(self._path, json.dumps({"format": _FORMAT, "tokens": tokens}, indent=2))

    def _by_hash(self) -> dict[str, Token]:
        try:
            status = self._path.stat()
        except FileNotFoundError:
            return {}
        stamp = status.st_ino, status.st_mtime_ns, status.st_size
        if self._cache[0] != stamp:
            remedy = "Restore it, or delete it and add tokens again."
            self._cache = stamp, read_saved(self._path, _FORMAT, _tokens, remedy) or {}
        return self._cache[1]


def _tokens(saved: Any) -> dict[str, Token]:
    return {
        key: Token(
            name=it["name"],
            rights=[*it["rights"]],
            roles=[*it["roles"]],
            created_at=it["created_at"],
        )
        for key, it in saved["tokens"].items()
    }


def _hash(secret: str) -> str:
    # 256 random bits cannot be guessed from their hash, so it need not be a slow one.
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()
