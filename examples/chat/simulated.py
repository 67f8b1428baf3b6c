"""A scripted stand-in for a model, so that the example needs no API key."""

import json
import re
from typing import Any, Self
from uuid import uuid4

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import ChatGeneration, ChatResult

_SORRY = "I am sorry, but I could not do that."


class SimulatedModel(BaseChatModel):
    """It knows only its messages, and refunds the shipping if its instructions name that."""

    model_name: str = "simulated"

    @property
    def _llm_type(self) -> str:
        return "simulated"

    def bind_tools(self, tools: Any, **options: Any) -> Self:
        return self

    def _generate(self, messages: list[BaseMessage], *args: Any, **options: Any) -> ChatResult:
        return ChatResult(generations=[ChatGeneration(message=_answer(messages))])


def _answer(messages: list[BaseMessage]) -> AIMessage:
    instructions, last = messages[0].text, messages[-1]
    asked = [message.text for message in messages if message.type == "human"]
    ids = re.findall(r"[A-Z]-\d+", " ".join(asked))
    orders = [json.loads(it.text) for it in messages if it.type == "tool" and '"price"' in it.text]
    if last.type == "tool" and '"price"' not in last.text:
        return AIMessage(
            last.text if last.name == "refund" and last.status == "success" else _SORRY
        )
    if not ids:
        return AIMessage("What is your order's number?")
    if not orders:
        return _call("get_order", order_id=ids[-1])
    order = orders[-1]
    if re.search(r"\b(yes|refund)\b", asked[-1], re.IGNORECASE):
        shipping = order["shipping"] if "shipping" in instructions else 0
        return _call("refund", order_id=ids[-1], amount=order["price"] + shipping)
    if "broken" in asked[-1]:
        return AIMessage("I am sorry. Would you like your money back?")
    return AIMessage(f"Your {order['item']} was {order['status']}.")


def _call(tool: str, **arguments: Any) -> AIMessage:
    return AIMessage("", tool_calls=[{"name": tool, "args": arguments, "id": uuid4().hex}])
