"""A run's labels, such as its agent, version and task. Any of its spans may carry them."""

from collections.abc import Sequence
from dataclasses import dataclass

from lusser.rules import conventions
from lusser_collector.common.records import Json, Span
from lusser_collector.dialects.values import first, text

# Where frameworks put the metadata that an application gives them.
_METADATA = (
    conventions.RUN_ATTRIBUTE_PREFIX,
    "ai.telemetry.metadata.",
    "ai.settings.context.",
    "traceloop.association.properties.",
)
_CONVERSATION = (
    conventions.CONVERSATION,
    "session.id",
    *(
        prefix + name
        for prefix in _METADATA[1:]
        for name in ("sessionId", "session_id", "conversationId", "thread_id")
    ),
)
PRINCIPAL = (conventions.PRINCIPAL, "user.id", "enduser.id", "ai.telemetry.metadata.userId")
# The standard name, its earlier form, and the label that applications give a run themselves.
_ENVIRONMENT = ("deployment.environment.name", "deployment.environment", "environment")
_FRAMEWORK_NAMES = (
    *("lusser.", "gen_ai.", "llm.", "ai.", "traceloop.", "openinference.", "pydantic_ai."),
    *("logfire.", "smolagents.", "gcp.vertex.", "graph.", "agent.", "tool.", "otel.", "error."),
    *("input.", "output.", "metadata", "model_name", "agent_name", "final_result", "all_messages"),
    *(
        "operation.name",
        "resource.name",
        "system_prompt",
        "crew_",
        "span.type",
        "user_prompt",
        *_CONVERSATION,
        *PRINCIPAL,
    ),
)
_MAX_LABEL = 256

# Redaction must keep these distinct, or it would merge runs, tasks or users.
IDENTIFIERS = frozenset((conventions.RUN_ID, conventions.TASK, *_CONVERSATION, *PRINCIPAL))


@dataclass(slots=True)
class Labels:
    agent: str | None
    service: str | None
    version: str | None
    task: str | None
    conversation: str | None
    principal: str | None
    environment: str | None
    attributes: Json


def read_labels(own: Sequence[Span], others: Sequence[Span]) -> Labels:
    """The first span that has a label decides it. The run's own spans come before the others."""
    spans = [*own, *others]
    resource = spans[0].resource
    attrs = dict(resource)
    for span in reversed(spans):
        attrs.update(span.attributes)
    service = text(resource.get("service.name"))
    attributes = _own_attributes(own, resource)
    return Labels(
        agent=text(attrs.get(conventions.AGENT)),
        service=None if (service or "").startswith("unknown_service") else service,
        version=text(first(attrs, conventions.VERSION, "gen_ai.agent.version", "service.version")),
        task=text(attrs.get(conventions.TASK)),
        conversation=text(first(attrs, *_CONVERSATION)),
        principal=text(first(attrs, *PRINCIPAL)),
        environment=text(first(attrs | attributes, *_ENVIRONMENT)),
        attributes=attributes,
    )


def _own_attributes(own: Sequence[Span], resource: Json) -> Json:
    found = {key: value for key, value in resource.items() if key.startswith("deployment.")}
    for span in own:
        for key, value in span.attributes.items():
            if key.startswith(_METADATA):
                prefix = next(prefix for prefix in _METADATA if key.startswith(prefix))
                found[key.removeprefix(prefix)] = value
            elif not key.startswith(_FRAMEWORK_NAMES) and len(str(value)) <= _MAX_LABEL:
                found[key] = value
    return found
