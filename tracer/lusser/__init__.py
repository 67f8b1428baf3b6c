"""Guard an agent's tool calls, and record each as an OpenTelemetry span."""

from lusser.approvals import Approval, Approvals, Decision
from lusser.arguments.tool_context import ToolContext
from lusser.budget import Budget
from lusser.compounding import compound_success_rate
from lusser.errors import LusserError, RunStopped, ToolDesignWarning, ToolFailure
from lusser.executor import Executor, run
from lusser.ledger import LedgerError
from lusser.ledger.requests import ApprovalError
from lusser.policy import Policy, Principal
from lusser.runs import Run
from lusser.settings import configure
from lusser.steps import Step
from lusser.tools import Tool, tool
from lusser.tracing import trace

__all__ = [
    "Approval",
    "ApprovalError",
    "Approvals",
    "Budget",
    "Decision",
    "Executor",
    "LedgerError",
    "LusserError",
    "Policy",
    "Principal",
    "Run",
    "RunStopped",
    "Step",
    "Tool",
    "ToolContext",
    "ToolDesignWarning",
    "ToolFailure",
    "compound_success_rate",
    "configure",
    "run",
    "tool",
    "trace",
]
