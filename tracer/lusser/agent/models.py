"""One way to ask an OpenAI-compatible client, an Anthropic client or a function."""

import copy
import inspect
import math
from collections.abc import Callable
from typing import Any

from lusser.agent import anthropic_messages, openai_chat, openai_responses
from lusser.agent.replies import Message, Reply, ToolCall
from lusser.arguments.signatures import is_async
from lusser.errors import UsageError
from lusser.rules import prices
from lusser.runtime.drivers import Attempt, Driver

_RESERVED = {"messages", "model", "n", "stream", "system", "tools"}
# A word in the name of a client's class, and the provider that the client reaches.
_PROVIDERS = {
    "Bedrock": "aws.bedrock",
    "Vertex": "gcp.vertex_ai",
    "Azure": "azure.ai.openai",
    "Foundry": "azure.ai.inference",
    "Groq": "groq",
}


class Model:
    """A client and the name of a model, or a function of the messages and the tools.

    Either may be sync or async. `options`, such as `temperature`, go into every request. A client's
    own retries are turned off, because they would bypass the budget. A request is priced by the
    model's name, and by the provider that the client's class or address names.

    With an OpenAI client, `api` is "chat" or "responses". Without it, chat completions are used
    until the server asks for the Responses API, and that refused request is not recorded. For the
    Responses API, `max_tokens` and `reasoning_effort` are renamed, `store` is false unless you set
    it, and the model's reasoning goes back with each request.

    With an Anthropic client, `max_tokens` is 4,096 by default. Above 8,192 the request is streamed,
    because the client refuses it otherwise. Thinking blocks go back in their order.

    A function gets `messages` and `tools` in OpenAI's shape, and returns text, a `ToolCall` or a
    `Reply`.
    """

    def __init__(self, client: Any, name: str | None = None, /, **options: Any) -> None:
        if hasattr(client, "with_options"):
            client = client.with_options(max_retries=0)  # Its retries would bypass the budget.
        self._api: Any = None
        self._client, self._may_switch = client, False
        self._create: Callable[..., Any] = client
        if hasattr(getattr(client, "chat", None), "completions"):
            self._api, self._create = openai_chat, client.chat.completions.create
            self._choose_openai_api(options.pop("api", None))
        elif hasattr(getattr(client, "messages", None), "create"):
            self._api, self._create = anthropic_messages, client.messages.create
        elif not callable(client):
            raise UsageError(
                f"A {type(client).__name__} is not a model. Give Model(client, name) "
                "with an OpenAI or Anthropic client, or a function of the messages and tools."
            )
        if self._api and not name:
            raise UsageError("A client needs the name of a model. Give Model(client, name).")
        if reserved := sorted(_RESERVED & options.keys()):
            raise UsageError(f"The agent decides {reserved[0]!r}. Leave it out of the options.")
        self.name: str = name or getattr(client, "__name__", type(client).__name__)
        self._options = options
        self._provider = _provider_of(client) if self._api else None
        self._own_timeout = options.get("timeout", getattr(client, "timeout", None))

    def __repr__(self) -> str:
        return f"<Model {self.name}>"

    def _choose_openai_api(self, api: object) -> None:
        apis = ("chat", "responses") if hasattr(self._client, "responses") else ("chat",)
        if api is not None and api not in apis:
            raise UsageError(f"This client has no API {api!r:.40}. Use {' or '.join(apis)}.")
        if api == "responses":
            self._api = openai_responses
        self._may_switch = api is None and "responses" in apis

    async def _ask(
        self,
        driver: Driver,
        messages: list[Message],
        tools: list[Message],
        logprobs: bool,
        time_left: Callable[[], float],
    ) -> Reply:
        api, may_switch, left = self._api, self._may_switch, time_left()
        create, options = self._create, self._options
        if api is openai_responses:
            create, options = self._client.responses.create, openai_responses.renamed(options)
        awaits = is_async(inspect.unwrap(create))

        def send() -> Any:
            if api is None:
                return create(copy.deepcopy(messages), copy.deepcopy(tools), **options)
            request = api.write(messages, tools, logprobs) | options | self._timeout(left)
            if api is not anthropic_messages or not self._streams(request):
                return create(model=self.name, **request)
            stream = self._client.messages.stream(model=self.name, **request)
            return api.acollect(stream) if awaits else api.collect(stream, time_left)

        try:
            answer = await driver.invoke(Attempt(send, awaits, left != math.inf, time_left))
        except Exception as error:
            if not (may_switch and _asks_for_responses(error)):
                raise
            self._api, self._may_switch = openai_responses, False
            return await self._ask(driver, messages, tools, logprobs, time_left)
        return _as_reply(answer) if api is None else api.read(_as_mapping(answer))

    def _streams(self, request: dict[str, Any]) -> bool:
        is_long: bool = request["max_tokens"] > anthropic_messages.MOST_UNSTREAMED_TOKENS
        return is_long and hasattr(self._client.messages, "stream")

    def _timeout(self, left: float) -> dict[str, float]:
        """A client timeout, so that a request ends soon after the run's deadline."""
        own = getattr(self._own_timeout, "read", self._own_timeout)
        return {"timeout": left + 1} if left + 1 < (own or math.inf) else {}


def _provider_of(client: Any) -> str | None:
    """One model has a different price at each provider."""
    named = (it for word, it in _PROVIDERS.items() if word in type(client).__name__)
    return next(named, None) or prices.provider_at(str(getattr(client, "base_url", "")))


def _asks_for_responses(error: Exception) -> bool:
    """OpenAI names that endpoint when it refuses a model, or its reasoning with tools."""
    return getattr(error, "status_code", None) in (400, 404) and "v1/responses" in str(error)


def _as_mapping(response: Any) -> Any:
    if hasattr(response, "model_dump"):
        return response.model_dump(exclude_none=True, warnings=False)
    if not isinstance(response, dict):
        raise TypeError(f"the server answered {response!r:.80}")
    return response


def _as_reply(answer: Any) -> Reply:
    if isinstance(answer, ToolCall):
        return Reply(calls=[answer])
    if isinstance(answer, str):
        return Reply(answer)
    if not isinstance(answer, Reply):
        raise TypeError(f"it answered {answer!r:.40}, and not text, a ToolCall or a Reply")
    if not all(isinstance(call, ToolCall) for call in answer.calls):
        raise TypeError("the calls of its Reply are not all ToolCalls")
    return answer
