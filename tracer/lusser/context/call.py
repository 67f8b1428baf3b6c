"""One call: the proposal that it started from, and how far it has got."""

import hashlib
import json
from collections.abc import Callable, Sequence
from typing import Any, Final, NamedTuple, TypeVar

from opentelemetry.context import Context
from opentelemetry.trace import Span

from lusser.arguments.definitions import own_name
from lusser.context.call_arguments import CallArguments
from lusser.context.evidence import Rating
from lusser.context.run import RunContext
from lusser.errors import UsageError, checked_number
from lusser.ledger.claims import Claim
from lusser.ledger.entries import CUSTOM_KEY, Entry
from lusser.redaction import Redactor
from lusser.rules.read_only import looks_read_only
from lusser.runtime.drivers import Driver
from lusser.tools import Arguments, Tool
from lusser.util import clock

T = TypeVar("T")


class Proposal(NamedTuple):
    """What a model or an application asks for."""

    tool: str
    arguments: Any  # a mapping or JSON text
    confidence: float | None = None
    call_id: str | None = None
    confidence_source: str | None = None
    repairs: int | None = None  # the number of the step that this call corrects
    span_parent: Context | None = None
    pinned: Entry | None = None  # from `Executor.resume`: the only request that the call may use
    started_ns: int | None = None  # of a step that ran elsewhere
    traced: bool = False  # a function with `@lusser.trace`, which is never one of the run's tools


class Call:
    tool: Tool  # set only if `known`

    def __init__(self, run: RunContext, driver: Driver, proposal: Proposal) -> None:
        self.run: Final = run
        self.driver: Final = driver
        self.proposal: Final = proposal
        self.started_ns: Final = proposal.started_ns or clock.now_ns()
        self.confidence = checked_number("confidence", proposal.confidence, most=1)
        self.confidence_source = proposal.confidence_source
        self.signals: Sequence[str] = ()
        if callable(proposal.tool):
            raise UsageError(f"The tool is {proposal.tool!r:.60}. Give its name, as a model would.")
        self.name: Final = own_name(str(proposal.tool), run.tools)
        self.known: Final = not proposal.traced and self.name in run.tools
        if self.known:
            self.tool = run.tools[self.name]
        sensitive = self.tool.sensitive if self.known else ()
        self.arguments: Final = CallArguments(proposal.arguments, sensitive, run.recorder.redactor)
        self.decisions: Final[list[str]] = []  # "guard: decision", in order

        # The guards and the attempts set these.
        self.number = 0  # of the step; 0 until the call has been charged to the budget
        self.in_ledger = False  # whether a repeat of this call can continue its step
        self.same_step = False  # whether it continues a step that waited or came before a resume
        self.resumed = False  # whether it is the first repeat of a call made before a resume
        self.answers_pause = False  # If so, a ledger failure is raised, and the pause stays open.
        self.looping = False
        self.key: str | None = None  # the idempotency key that the tool is given
        self.approval_id: str | None = None
        self.claim: Claim | None = None
        self.attempts = 0
        self.span: Span | None = None
        self._fingerprint: str | None = None

    def rate(self, rating: Rating, source: str | None) -> None:
        self.confidence, self.signals = rating
        self.confidence_source = source

    @property
    def threshold(self) -> float:
        own = self.tool.confidence_threshold if self.known else None
        return self.run.executor.confidence_threshold if own is None else own

    @property
    def low_confidence(self) -> bool:
        return self.confidence is not None and self.confidence < self.threshold

    @property
    def polling(self) -> bool:
        return self.known and self.tool.polling

    @property
    def read_only(self) -> bool:
        declared = self.tool.read_only if self.known else None
        return looks_read_only(self.name) if declared is None else declared

    @property
    def redactor(self) -> Redactor:
        return self.arguments.redactor

    @property
    def error_redactor(self) -> Redactor:
        """An error may come from a traced function that the tool called, and quote its secrets."""
        return self.redactor.joined(*self.run.recorder.escaped)

    @property
    def fingerprint(self) -> str:
        """A keyed hash that tells two calls apart, even if they look alike once redacted."""
        if self._fingerprint is None:
            self._fingerprint = self.run.state.fingerprint(self._identity())
        return self._fingerprint

    @property
    def digest(self) -> str:
        """As `fingerprint`, but the same on every machine. Not keyed, so only for the ledger."""
        return _hash(self._identity())

    async def block(self, function: Callable[..., T], *args: Any) -> T:
        """Call a function that uses the ledger, within the ledger's deadline and the run's."""
        return await self.run.state.block(self.driver, function, *args)

    def fresh_arguments(self) -> Arguments:
        """A new copy for each of the application's rules, so that no rule can affect another."""
        arguments = self.tool._convert(json.loads(self.arguments.text))
        if isinstance(arguments, list):
            raise TypeError("The tool's types accepted these arguments once, but not again.")
        return self.tool._defaults | arguments

    def entry(self, **more: Any) -> Entry:
        """This call as the ledger would keep it."""
        state, call_id, key = self.run.state, self.proposal.call_id, self.key
        if self.tool.idempotency_key and key:
            key = CUSTOM_KEY + _hash(json.dumps([self.name, key]))
        return Entry(
            run_id=state.run_id,
            digest=self.digest,
            step=self.number,
            agent=self.run.agent,
            tool=self.name,
            key=key,
            arguments=self.arguments.text,
            shown=json.dumps(self.arguments.for_approver()),
            principal=state.principal.id if state.principal else None,
            roles=json.dumps(sorted(state.principal.roles if state.principal else ())),
            call_id=None if call_id is None else str(call_id),
            confidence=self.confidence,
            earlier_flags=json.dumps(state.memory.flagged(before=self.number)),
            requested_at=clock.now(),
            role=self.tool.approver_role,
            holder=state.holder,
            conversation=state.labels["conversation"],
            **more,
        )

    def _identity(self) -> str:
        return f"{len(self.name)}:{self.name}{self.arguments.identity()}"


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()
