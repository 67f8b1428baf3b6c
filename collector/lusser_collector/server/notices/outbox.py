"""The notices that some receiver has not had yet, and what the checks remember, in one file."""

import copy
import json
import logging
import threading
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

from lusser_collector.common.durable import read_saved, write_private
from lusser_collector.common.records import Json
from lusser_collector.common.rendering import to_json
from lusser_collector.server.notices.notice import Check
from lusser_collector.server.notices.receivers import Receiver

FILE = "notices.json"
FORMAT = 1
MOST_WAITING = 1000  # for one receiver

_log = logging.getLogger(__name__)


class Outbox:
    def __init__(
        self, home: Path, receivers: Sequence[Receiver], dashboard_url: str | None
    ) -> None:
        self._path, self._dashboard_url = home / FILE, dashboard_url
        self._receivers = {receiver.id: receiver for receiver in receivers}
        self._lock = threading.Lock()
        remedy = "Delete it. Whatever has not cleared is then posted again."
        saved = read_saved(self._path, FORMAT, _parts, remedy)
        self._memory, waiting = saved or ({}, {})
        # A new receiver gets what a removed one missed, as its URL may have been corrected.
        missed = {it["id"]: it for id in waiting.keys() - self._receivers for it in waiting[id]}
        self._waiting: dict[str, list[Json]] = {
            receiver.id: waiting.get(receiver.id, _for(receiver, [*missed.values()]))
            for receiver in receivers
        }

    def run(self, name: str, check: Check) -> None:
        """Queue a check's notices. While every queue is full, they stay with the check."""
        with self._lock:
            before = self._memory.get(name, {})
            room = MOST_WAITING - min(map(len, self._waiting.values()))
        memory = copy.deepcopy(before)
        new = [notice.payload(self._dashboard_url) for notice in islice(check(memory), room)]
        if not new and memory == before:
            return
        with self._lock:
            waiting = {
                id: [*self._waiting[id], *_for(receiver, new)]
                for id, receiver in self._receivers.items()
            }
            for id in waiting:
                if len(waiting[id]) > MOST_WAITING:
                    told = "Over %d notices wait for %s, so the oldest are dropped."
                    _log.warning(told, MOST_WAITING, self._receivers[id].label)
                    del waiting[id][:-MOST_WAITING]
            remembered = self._memory | {name: memory}
            self._save(remembered, waiting)  # If this fails, the check finds the same again.
            self._memory, self._waiting = remembered, waiting

    def waiting(self, receiver: Receiver) -> list[Json]:
        with self._lock:
            return [*self._waiting[receiver.id]]

    def remove(self, receiver: Receiver, payload: Json) -> None:
        """It leaves the queue even if that cannot be saved, or a full disk would repeat it."""
        with self._lock:
            rest = [other for other in self._waiting[receiver.id] if other["id"] != payload["id"]]
            self._waiting[receiver.id] = rest
            self._save(self._memory, self._waiting)

    def _save(self, memory: Json, waiting: dict[str, list[Json]]) -> None:
        write_private(
            self._path, json.dumps({"format": FORMAT, "memory": memory, "waiting": waiting})
        )


def _parts(saved: Json) -> tuple[Json, dict[str, list[Json]]]:
    return {**saved["memory"]}, {id: [*queue] for id, queue in saved["waiting"].items()}


def _for(receiver: Receiver, payloads: list[Json]) -> list[Json]:
    return [json.loads(to_json(it)) for it in payloads if it["kind"] in receiver.kinds]
