"""A call's arguments in each form that they take: as given, validated, converted and redacted."""

import json
from collections.abc import Collection, Mapping
from typing import Any

from lusser.arguments.schemas import Fault
from lusser.redaction import MARK, Redactor
from lusser.runtime.scope import enclosing_call
from lusser.tools import Arguments
from lusser.util.values import canonical, strict_json, to_json

LONGEST_RECORDED = 4096  # characters


class CallArguments:
    def __init__(self, given: Any, sensitive: Collection[str], run_redactor: Redactor) -> None:
        self.given = given  # a mapping or JSON text; after `read`, the JSON value
        self.sensitive = sensitive  # the names of the arguments to hide
        self.text = ""  # JSON from `read`, which nothing can change while the call waits
        self.converted: Arguments = {}  # in the types that the handler takes
        self.validated: str | None = None  # canonical JSON, set once the arguments are valid
        self._run_redactor = run_redactor
        self._enclosing_call = enclosing_call()
        self._redactor: Redactor | None = None
        self._redacted: str | None = None

    def read(self) -> list[Fault]:
        """Make `given` a JSON value of our own, which the caller cannot change afterwards."""
        given = self.given
        try:
            if isinstance(given, str | bytes):
                given = json.loads(given) if given.strip() else {}
            text = strict_json({} if given is None else given)
            self.given, self.text = json.loads(text), text
        except (ValueError, TypeError) as error:
            return [Fault((), f"the arguments are not valid JSON ({error}); send one JSON object")]
        except RecursionError:
            return [Fault((), "the arguments are nested too deeply")]
        if not isinstance(self.given, dict):
            return [Fault((), "the arguments must be a JSON object, with a name for each value")]
        return []

    def identity(self) -> str:
        """The same text for each repeat of these arguments, whether they are valid or not."""
        try:
            return self.validated or canonical(self.given)
        except Exception:
            return to_json(self.given)

    @property
    def redactor(self) -> Redactor:
        """A redactor that also removes the secret arguments from results and errors."""
        if self._redactor is None:
            inherited = self._run_redactor
            if self._enclosing_call:
                inherited = inherited.joined(self._enclosing_call.redactor)
            # Most arguments hold no secret, and one look at their text is the cheap way to tell.
            plain = 0 < len(self.text) <= LONGEST_RECORDED and not self.sensitive
            redacted, redactor = inherited.text(self.text) if plain else None, inherited
            if redacted != self.text:
                redactor = inherited.hiding(self._original(), self.sensitive)
            if redactor is inherited and redacted and len(redacted) <= LONGEST_RECORDED:
                self._redacted = redacted
            self._redactor = redactor
        return self._redactor

    def redacted(self) -> str:
        """JSON for the span and the log."""
        redactor = self.redactor
        if self._redacted is None:
            given = self._original()
            # Unless the arguments have names, any of them may be a sensitive one.
            shown = MARK if self.sensitive and not isinstance(given, Mapping) else given
            self._redacted = redactor.json(shown, LONGEST_RECORDED, self.sensitive)
        return self._redacted

    def for_approver(self) -> Any:
        """The validated arguments, with secrets masked and e-mail addresses readable."""
        masking = self._run_redactor.secrets_only()
        return masking.value(json.loads(self.validated or "{}"), self.sensitive)

    def _original(self) -> Any:
        """A tool may change the objects in `given`, but it cannot change `text`."""
        return json.loads(self.text) if self.text else self.given
