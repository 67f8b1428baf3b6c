"""What a notice of the history is about: an agent in one environment, and perhaps more."""

import json
from typing import NamedTuple, Self

from lusser_collector.common.records import Json
from lusser_collector.server.notices.notice import page, quoted


class Subject(NamedTuple):
    agent: str | None
    environment: str | None
    detail: str | None = None  # a tool or a pattern

    @classmethod
    def of(cls, row: Json) -> Self:
        return cls(row["agent"], row["environment"], row.get("detail"))

    @classmethod
    def from_key(cls, key: str) -> Self:
        return cls(*json.loads(key))

    @property
    def key(self) -> str:
        return json.dumps(self)

    @property
    def name(self) -> str:
        agent = quoted(self.agent) if self.agent else "an unnamed agent"
        return f"{agent} in {quoted(self.environment)}" if self.environment else agent

    @property
    def fields(self) -> Json:
        return {"agent": self.agent, "environment": self.environment}

    def runs_page(self, **conditions: object) -> str:
        without = [f"{name}=" for name, value in self.fields.items() if value is None]
        return page("runs", **self.fields, **conditions, where=without)
