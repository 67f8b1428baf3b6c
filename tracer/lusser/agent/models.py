"""One way to ask an OpenAI-compatible client, an Anthropic client or a function."""

import copy
import inspect
import math
from collections.abc import Callable
from typing import Any

from lusser.agent import anthropic_messages, openai_chat
from lusser.agent.replies import Message, Reply, ToolCall
from lusser.arguments.signatures import is_async
from lusser.calls.drivers import Attempt, Driver
from lusser.errors import UsageError

_RESERVED = {"messages", "model", "n", "stream", "system", "tools"}


class Model:
    """A client and the name of a model, or a function of the messages and the tools.

    Either may be sync or async. `options`, such as `temperature`, go into every request.
    """

    def __init__(self, client: Any, name: str | None = None, /, **options: Any) -> None:
        if hasattr(client, "with_options"):
            client = client.with_options(max_retries=0)  # Its own would escape the budget.
        self._api: Any = None
        self._create: Callable[..., Any] = client
        if hasattr(getattr(client, "chat", None), "completions"):
            self._api, self._create = openai_chat, client.chat.completions.create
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
        self._own_timeout = options.get("timeout", getattr(client, "timeout", None))

    def __repr__(self) -> str:
        return f"<Model {self.name}>"

    async def _ask(
        self,
        driver: Driver,
        messages: list[Message],
        tools: list[Message],
        logprobs: bool,
        time_left: Callable[[], float],
    ) -> Reply:
        left = time_left()

        def send() -> Any:
            if self._api is None:
                return self._create(copy.deepcopy(messages), copy.deepcopy(tools), **self._options)
            request = self._api.write(messages, tools, logprobs) | self._options
            return self._create(model=self.name, **request | self._timeout(left))

        awaits = is_async(inspect.unwrap(self._create))
        answer = await driver.invoke(Attempt(send, awaits, left != math.inf, time_left))
        if self._api is None:
            return _as_reply(answer)
        reply: Reply = self._api.read(_as_mapping(answer))
        return reply

    def _timeout(self, left: float) -> dict[str, float]:
        """So that a request which the run has given up on is not left running."""
        own = getattr(self._own_timeout, "read", self._own_timeout)
        return {"timeout": left + 1} if left + 1 < (own or math.inf) else {}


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
