"""A running collector, asked over HTTP."""

from __future__ import annotations

import json
import secrets
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from lusser_collector.client import protocol
from lusser_collector.client.address import read_address
from lusser_collector.client.warnings import logged
from lusser_collector.common.records import Json, Receipt, Score, Verdict
from lusser_collector.common.rendering import to_json
from lusser_collector.errors import BadInput, Denied, Unavailable

if TYPE_CHECKING:
    import pyarrow as pa

_BATCH_BYTES = 8 * 2**20
_TIMEOUT = 300.0
_PROBE_TIMEOUT = 3.0


class Client:
    """Keeps no connection open, so threads can share it."""

    def __init__(self, url: str, token: str | None = None) -> None:
        self.collector_url = _base_url(url)
        self._token = token.strip() if token else None
        if self._token and not (self._token.isascii() and self._token.isprintable()):
            raise Denied("That is not a token. Copy it again, or make one with `lusser token`.")

    @classmethod
    def of_home(cls, home: Path) -> Client | None:
        """The owner's client for the collector that serves this home, if one does."""
        if address := read_address(home):
            challenge = secrets.token_hex(16)
            try:
                path = f"/healthz?challenge={challenge}"
                answer = cls(address.url)._json(path, timeout=_PROBE_TIMEOUT)
            except (BadInput, Unavailable):
                return None
            if isinstance(answer, dict) and answer.get("proof") == address.proof(challenge):
                return cls(address.url, address.secret)
        return None

    def query(self, sql: str, params: protocol.Params = None, **limits: int) -> pa.Table:
        import pyarrow as pa

        body = protocol.encode_query({"sql": sql, "params": params, **limits})
        answer = self._send("/api/sql", body, accept=protocol.ARROW)
        try:
            return logged(pa.ipc.open_stream(answer).read_all())
        except (pa.ArrowException, OSError):
            raise self._not_a_collector() from None

    def ingest(self, payloads: Sequence[bytes]) -> Receipt:
        receipts = [
            self._json("/api/spans", batch, content_type=protocol.PROTOBUF)
            for batch in _batches(payloads)
        ]
        return Receipt(
            stored=sum(receipt["stored"] for receipt in receipts),
            repeated=sum(receipt["repeated"] for receipt in receipts),
            rejected=sum(receipt["rejected"] for receipt in receipts),
            reasons=tuple(dict.fromkeys(why for each in receipts for why in each["reasons"])),
            replaced=sum(receipt.get("replaced", 0) for receipt in receipts),
            outranked=sum(receipt.get("outranked", 0) for receipt in receipts),
        )

    def judge(self, verdicts: Sequence[Verdict]) -> None:
        sent = [asdict(it) | ({"withdrawn": True} if it.success is None else {}) for it in verdicts]
        self.ask("/api/verdicts", sent)

    def score(self, scores: Sequence[Score]) -> None:
        sent = [asdict(it) | {"withdrawn": it.is_withdrawal} for it in scores]
        self.ask("/api/scores", sent)

    def rebuild(self) -> None:
        self._send("/api/rebuild", b"{}", timeout=None)

    def status(self) -> Json:
        status = dict(self.ask("/api/status"))
        return status | {"collector": {"url": self.collector_url} | status["collector"]}

    def maintain(self, task: str, **arguments: object) -> Json:
        return dict(self._json(f"/api/upkeep/{task}", to_json(arguments).encode(), timeout=None))

    def whoami(self) -> Mapping[str, Any]:
        """The token's `name` (None for a caller without one), `rights` and `roles`."""
        return dict(self.ask("/api/whoami"))

    def ask(self, path: str, body: Any = None) -> Any:
        """GET a route's JSON, or POST `body` to it."""
        return self._json(path, None if body is None else to_json(body).encode())

    def _json(self, path: str, body: bytes | None = None, **options: Any) -> Any:
        try:
            return json.loads(self._send(path, body, **options))
        except ValueError:
            raise self._not_a_collector() from None

    def _send(
        self,
        path: str,
        body: bytes | None = None,
        *,
        content_type: str = protocol.JSON,
        accept: str = protocol.JSON,
        timeout: float | None = _TIMEOUT,
    ) -> bytes:
        from lusser_collector.client import transport  # here, because requests is slow to import

        headers = {"Content-Type": content_type, "Accept": accept}
        if self._token:
            headers["Authorization"] = f"Bearer {self._token}"
        response = transport.send(self.collector_url, path, body, headers, timeout)
        if response.status_code != 200:
            raise self._error(response.status_code, response.content)
        return response.content

    def _error(self, status: int, answer: bytes) -> Exception:
        try:
            message = str(json.loads(answer)["message"])
        except (ValueError, KeyError, TypeError):
            return self._not_a_collector(f" (HTTP {status})")
        if status in (401, 403):
            return Denied(message)
        return BadInput(message) if status < 500 else Unavailable(message)

    def _not_a_collector(self, detail: str = "") -> Unavailable:
        return Unavailable(
            f"{self.collector_url} does not answer as a Lusser collector{detail}. "
            "Use the address that `lusser serve` prints."
        )


def _base_url(url: str) -> str:
    url = url.strip().rstrip("/").removesuffix("/v1/traces")
    url = url if "://" in url else f"http://{url}"
    try:
        place = urlsplit(url)
        valid = place.scheme in ("http", "https") and place.hostname and place.port != 0
    except ValueError:
        valid = False
    if not valid or "@" in url or not url.isascii():
        raise BadInput(
            "The collector's URL is not usable. Write it like http://localhost:4318, "
            "and put any token in LUSSER_TOKEN."
        )
    return url


def _batches(payloads: Sequence[bytes]) -> Iterator[bytes]:
    """Protobuf messages laid end to end are one message that holds all their spans."""
    batch = bytearray()
    for payload in payloads:
        if batch and len(batch) + len(payload) > _BATCH_BYTES:
            yield bytes(batch)
            batch.clear()
        batch += payload
    if batch:
        yield bytes(batch)
