"""What a case file holds."""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Discriminator, JsonValue, Tag, model_validator

from lusser.rules.failure_kinds import FailureKind

FORMAT = 1
ANY = "<any>"  # in place of an argument, or of all of them


class _Part(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)


class RecordedCall(_Part):
    tool: str
    arguments: JsonValue = {}
    result: JsonValue = None
    error: str | None = None  # what the model is told
    failure: FailureKind = "tool_error"
    inside: str | None = None  # the tool that made this call, such as a sub-agent

    @property
    def has_result(self) -> bool:
        """A result of null is a result."""
        return "result" in self.model_fields_set

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.has_result and self.error is not None:
            raise ValueError("A call has a result or an error, and not both")
        if "failure" in self.model_fields_set and self.error is None:
            raise ValueError("A failure needs an error, which the model is told")
        return self


class UserMessage(_Part):
    user: str


class AssistantMessage(_Part):
    assistant: str


def _kind(turn: object) -> str | None:
    keys = turn if isinstance(turn, dict) else getattr(type(turn), "model_fields", ())
    return next((key for key in ("user", "assistant", "tool") if key in keys), None)


Turn = Annotated[
    Annotated[UserMessage, Tag("user")]
    | Annotated[AssistantMessage, Tag("assistant")]
    | Annotated[RecordedCall, Tag("tool")],
    Discriminator(
        _kind,
        custom_error_type="turn",
        custom_error_message="A turn starts with user, assistant or tool",
    ),
]


class CaseRecord(_Part):
    format: Literal[1] = 1
    draft: bool = False  # whether `effects` has yet to be checked by a person
    agent: str = "agent"
    principal: str | None = None
    history: list[Turn] = []
    input: JsonValue
    follow_ups: list[str] = []
    calls: list[RecordedCall] = []
    effects: list[RecordedCall]

    @model_validator(mode="after")
    def _check(self) -> Self:
        if failed := [effect.tool for effect in self.effects if effect.error is not None]:
            raise ValueError(f"The effect {failed[0]} has an error. List a failed call under calls")
        return self
