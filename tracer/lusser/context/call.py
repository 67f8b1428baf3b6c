"""One call on its way through the guards."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar

from lusser.arguments.definitions import own_name
from lusser.errors import UsageError, checked_number
from lusser.ledger.entries import CUSTOM_KEY, Entry
from lusser.redaction import MARK, Redactor
from lusser.rules.read_only import looks_read_only
from lusser.runtime.drivers import Driver
from lusser.runtime.scope import enclosing_call
from lusser.util import clock
from lusser.util.values import canonical, to_json

if TYPE_CHECKING:
    from opentelemetry.context import Context
    from opentelemetry.trace import Span

    from lusser.ledger.claims import Claim
    from lusser.runs import Run
    from lusser.tools import Arguments, Tool

SHORT = 4096  # characters; longer text is not worth a shortcut
T = TypeVar("T")


@dataclass(slots=True)
class Call:
    run: Run
    driver: Driver
    name: str
    given: Any  # a mapping or JSON text; once it has been read, the JSON value
    confidence: float | None = None
    call_id: str | None = None

    # For the model loop and the adapters.
    handler: Callable[..., Any] | None = None  # runs in place of the tool's own
    parent: Context | None = None  # of the span
    confidence_source: str | None = None
    repairs: int | None = None  # the step that this call corrects

    # What the guards find out.
    tool: Tool = field(init=False)
    known: bool = False  # whether there is such a tool
    sensitive: Collection[str] = ()
    text: str = ""  # the arguments as JSON, which nothing can change while the call waits
    arguments: Arguments = field(default_factory=dict)  # as the handler takes them
    validated: str | None = None  # canonical JSON
    number: int = 0
    in_ledger: bool = False  # whether a repeat of it can be the same step
    same_step: bool = False  # it carries on a step that waited, or that preceded a resume
    resumed: bool = False  # the latter
    looping: bool = False
    key: str | None = None  # as the tool and the remote service see it
    approval_id: str | None = None
    pinned: Entry | None = None  # the one entry that `Executor.resume` may use
    claim: Claim | None = None
    decisions: list[str] = field(default_factory=list)

    attempts: int = 0
    started_ns: int = field(default_factory=lambda: clock.now_ns())
    ended_ns: int | None = None  # of a step that ran elsewhere
    span: Span | None = None
    recorded_arguments: str | None = None
    _outer: Call | None = None  # whose tool makes this call
    _redactor: Redactor | None = None
    _redacted_text: str | None = None  # `text` as a span may hold it, if that is known already
    _fingerprint: str | None = None

    def __post_init__(self) -> None:
        self.confidence = checked_number("confidence", self.confidence, most=1)
        if callable(self.name):
            raise UsageError(f"The tool is {self.name!r:.60}. Give its name, as a model would.")
        self.name = own_name(str(self.name), self.run._executor.tools)
        self._outer = enclosing_call()

    @property
    def threshold(self) -> float:
        own = self.tool.confidence_threshold if self.known else None
        return self.run._executor.confidence_threshold if own is None else own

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

    async def block(self, function: Callable[..., T], *args: Any) -> T:
        """Call a function that uses the ledger, within the ledger's deadline and the run's."""
        return await self.run._state.block(self.driver, function, *args)

    def for_a_rule(self) -> Arguments:
        """Arguments of its own, so that what one rule changes or uses up reaches no other."""
        arguments = self.tool._convert(json.loads(self.text))
        if isinstance(arguments, list):
            raise TypeError("The tool's types accepted these arguments once, but not again.")
        return self.tool._defaults | arguments

    @property
    def redactor(self) -> Redactor:
        """It also removes this call's secret arguments from results and errors that echo them."""
        if self._redactor is None:
            redactor = self.run._recorder.redactor
            if self._outer:
                redactor = redactor.joined(self._outer.redactor)
            # Most arguments hold no secret, and one look at their text is the cheap way to tell.
            plain = 0 < len(self.text) <= SHORT and not self.sensitive
            redacted = redactor.text(self.text) if plain else None
            before = redactor
            if redacted != self.text:
                redactor = redactor.hiding(self._as_given(), self.sensitive)
            self._redacted_text = redacted if redactor is before else None
            self._redactor = redactor
        return self._redactor

    @property
    def error_redactor(self) -> Redactor:
        """An error may come from a traced function further in, and quote its secrets."""
        return self.redactor.joined(*self.run._recorder.escaped)

    def redacted_arguments(self, limit: int) -> str:
        redactor = self.redactor
        if self._redacted_text and len(self._redacted_text) <= limit:
            return self._redacted_text
        given = self._as_given()
        # Unless they have names, there is no telling which arguments are the sensitive ones.
        hidden = self.sensitive and not isinstance(given, Mapping)
        return redactor.json(MARK if hidden else given, limit, self.sensitive)

    def _as_given(self) -> Any:
        """A tool may change the arguments that it is handed, but not their text."""
        return json.loads(self.text) if self.text and self.attempts else self.given

    @property
    def fingerprint(self) -> str:
        """Tells this call from any other, even where redaction makes them look alike."""
        if self._fingerprint is None:
            self._fingerprint = self.run._state.fingerprint(self._identity())
        return self._fingerprint

    @property
    def digest(self) -> str:
        """As `fingerprint`, but the same on every machine. Not keyed, so only for the ledger."""
        return _hash(self._identity())

    @property
    def ledger_key(self) -> str | None:
        if self.tool.idempotency_key and self.key:
            return CUSTOM_KEY + _hash(json.dumps([self.name, self.key]))
        return self.key

    def entry(self, **more: Any) -> Entry:
        """This call as the ledger would keep it."""
        state = self.run._state
        masking = self.run._recorder.redactor.secrets_only()
        return Entry(
            run_id=state.run_id,
            digest=self.digest,
            step=self.number,
            agent=self.run.agent,
            tool=self.name,
            key=self.ledger_key,
            arguments=self.text,
            shown=json.dumps(masking.value(json.loads(self.validated or "{}"), self.sensitive)),
            principal=state.principal.id if state.principal else None,
            roles=json.dumps(sorted(state.principal.roles if state.principal else ())),
            call_id=None if self.call_id is None else str(self.call_id),
            confidence=self.confidence,
            earlier_flags=json.dumps(state.memory.flagged(before=self.number)),
            requested_at=clock.now(),
            role=self.tool.approver_role,
            holder=state.holder,
            **more,
        )

    def _identity(self) -> str:
        arguments = self.validated
        if arguments is None:
            try:
                arguments = canonical(self.given)
            except Exception:
                arguments = to_json(self.given)
        return f"{len(self.name)}:{self.name}{arguments}"


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()
