"""An agent's conversation, and how it is saved in the ledger for a resume."""

from __future__ import annotations

import hashlib
import json
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from lusser.agent.plans import Plan
from lusser.agent.replies import Message
from lusser.context.state import RunState
from lusser.ledger import LedgerError
from lusser.ledger.connections import QueryResult
from lusser.runtime.callbacks import log_failure
from lusser.runtime.drivers import Driver
from lusser.steps import Step
from lusser.util.values import to_json

Status = Literal["completed", "waiting", "stopped"]
_NOT_RUN = '{"status": "stopped", "message": "The run was stopped before this call was answered."}'


@dataclass(frozen=True, kw_only=True)
class Result:
    """How far an agent got. `success` is the verifier's verdict, and None without one.

    `reason` names the limit that stopped it: a `Budget` keyword, "max_repairs" or "max_replans".
    `steps` are those made since it began or resumed, including a sub-agent's. A call that met a
    hard stop is only in the trace.
    """

    run_id: str
    status: Status
    output: str | None = None
    success: bool | None = None
    reason: str | None = None
    approval_ids: list[str] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list, repr=False)
    messages: list[Message] = field(default_factory=list, repr=False)


@dataclass
class ModelProposal:
    """A call that the model proposed in the current turn, and its result so far."""

    id: str
    tool: str
    arguments: str
    confidence: float | None = None
    cut_off: bool = False
    repairs: int | None = None  # the failed step that it corrects
    tries: int = 0  # the number of failed calls before this repair
    step: int = 0
    status: str | None = None
    failure: str | None = None
    observation: str = _NOT_RUN
    inner: Conversation | None = None  # the conversation of the sub-agent that it calls


@dataclass
class Conversation:
    messages: list[Message]
    turn: list[ModelProposal] = field(default_factory=list)
    unrepaired: list[ModelProposal] = field(default_factory=list)
    plan: Plan = field(default_factory=Plan)
    recorded: int = 0  # unused; Lusser 0.1 needs it to resume from a shared ledger

    def with_results(self) -> list[Message]:
        """The messages, with an answer to each call of the current turn."""
        return self.messages + [
            {"role": "tool", "tool_call_id": proposal.id, "content": proposal.observation}
            for proposal in self.turn
        ]


def _from_stored(kept: dict[str, Any]) -> Conversation:
    turn, unrepaired = (
        [
            ModelProposal(**p | {"inner": p["inner"] and _from_stored(p["inner"])})
            for p in kept[part]
        ]
        for part in ("turn", "unrepaired")
    )
    return Conversation(kept["messages"], turn, unrepaired, Plan(**kept["plan"]), kept["recorded"])


class ResumedElsewhere(Exception):
    """Another caller has taken the conversation further."""


class ConversationStore:
    """Keeps a run's conversation in the ledger, once the run has a place there.

    A turn is saved before its calls run, and only over the turn that it followed. So of two
    processes that resume one run, only one gets to act on a new decision of the model.
    """

    def __init__(self, state: RunState | None, driver: Driver) -> None:
        """Without a run's state, it keeps nothing."""
        self.conversation: Conversation | None = None
        self.ending: dict[str, Any] | None = None  # all that is kept of a run that is over
        self.steps: list[Step] = []
        self._state, self._driver = state, driver
        self._revision = 0
        self._request: str | None = None  # a hash, kept after the conversation is deleted

    def begin(self, messages: list[Message]) -> bool:
        """Begin with these messages, unless the run has begun. False if with another request."""
        request = hashlib.sha256(json.dumps(messages[-1]).encode()).hexdigest()
        if self._request is None:
            self._request, self.conversation = request, Conversation(messages)
        return self._request == request

    async def load(self) -> None:
        if rows := (await self._sql("select * from lusser_conversations where run_id = ?")).rows:
            kept, self._revision = json.loads(rows[0]["state"]), rows[0]["revision"]
            self._request, self.ending = kept["request"], kept["ending"]
            self.conversation = kept["conversation"] and _from_stored(kept["conversation"])

    async def start_over(self) -> None:
        """Let a new request replace the run's last, as a trial may have several turns."""
        await self.load()
        self._request = self.ending = self.conversation = None

    async def save(self, *, join: bool = False) -> None:
        """A failed save is only logged: the calls that need the ledger are refused anyway."""
        if self._state and (join or (self._state.joined and not self._state.stalled)):
            try:
                await self.save_or_raise()
            except LedgerError as error:
                log_failure("The conversation was not saved", error)

    async def save_or_raise(self) -> None:
        assert self.conversation
        going = None if self.ending else asdict(self.conversation)
        state = to_json({"request": self._request, "ending": self.ending, "conversation": going})
        saved = await self._sql(
            "insert into lusser_conversations (run_id, revision, state) values (?, ?, ?) "
            "on conflict (run_id) do update set revision = excluded.revision, "
            "state = excluded.state where lusser_conversations.revision = excluded.revision - 1",
            *(self._revision + 1, state),
        )
        if not saved.count:
            raise ResumedElsewhere
        self._revision += 1

    async def _sql(self, statement: str, *parameters: Any) -> QueryResult:
        state = self._state
        assert state

        def execute() -> QueryResult:
            ledger = state.ledger()
            with ledger.transaction(state.run_id):
                result = ledger.execute(statement, state.run_id, *parameters)
                # Reading it here delays the commit, so a save that stalls is seldom made late.
                _ = result.count
            return result

        return await state.block(self._driver, execute)
