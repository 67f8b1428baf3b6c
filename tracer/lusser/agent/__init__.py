"""A small model loop on top of the executor: decide, execute, observe, repair."""

from lusser.agent.agents import Agent
from lusser.agent.conversations import Result
from lusser.agent.errors import ModelError
from lusser.agent.judges import Judge
from lusser.agent.models import Model
from lusser.agent.replies import Reply, ToolCall

__all__ = ["Agent", "Judge", "Model", "ModelError", "Reply", "Result", "ToolCall"]
