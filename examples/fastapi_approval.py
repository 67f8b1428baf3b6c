"""A support API in which a large refund waits for a manager.

    pip install fastapi
    python examples/fastapi_approval.py     # plays one refund through, with no server
    uvicorn fastapi_approval:app --app-dir examples

The model and the bank are simulated: the request's body stands in for the model's proposal.
With LUSSER_LEDGER set to a PostgreSQL URL, each request may reach a different container.
"""

from typing import Annotated, Any

from fastapi import Depends, FastAPI, Header, HTTPException, Request
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field

import lusser

# A stand-in for your sign-in. Roles must never come from the request, or from the model.
USERS = {"sam-token": "sam", "maria-token": "maria"}
ROLES = {"sam": ["support"], "maria": ["support", "manager"]}
payments: list[dict[str, Any]] = []


@lusser.tool(
    irreversible=True,
    needs_approval=lambda arguments: arguments["amount"] > 100,
    approver_role="manager",
    idempotency_key=lambda arguments: f"refund-{arguments['order_id']}",
)
async def refund(
    order_id: str, amount: Annotated[float, Field(gt=0)], context: lusser.ToolContext
) -> str:
    """Give a customer the money for one order back. This cannot be undone."""
    payments.append({"order_id": order_id, "amount": amount, "key": context.idempotency_key})
    return f"Refunded {amount:.2f} for order {order_id}."


executor = lusser.Executor(
    [refund],
    policy=lusser.Policy({"support": ["refund"]}, roles=lambda user: ROLES.get(user, [])),
    on_request=lambda request: print(f"Tell a manager: {request.tool} {request.arguments}"),
)
app = FastAPI()


def signed_in(authorization: Annotated[str, Header()] = "") -> lusser.Principal:
    if user := USERS.get(authorization.removeprefix("Bearer ")):
        return lusser.Principal(user, ROLES[user])
    raise HTTPException(401, "Sign in.")


User = Annotated[lusser.Principal, Depends(signed_in)]


def a_manager(user: User) -> lusser.Principal:
    if "manager" not in user.roles:
        raise HTTPException(403, "Only managers see and decide approvals.")
    return user


Manager = Annotated[lusser.Principal, Depends(a_manager)]


class Proposal(BaseModel):
    tool: str
    arguments: dict[str, Any]


class Answer(BaseModel):
    approved: bool
    reason: str | None = None


def reply(step: lusser.Step) -> dict[str, Any]:
    return {"status": step.status, "message": step.observation, "approval_id": step.approval_id}


@app.post("/tickets/{ticket}")
async def handle(ticket: str, proposal: Proposal, user: User) -> dict[str, Any]:
    async with executor.run("support", task=ticket, principal=user) as run:
        step = await run.acall(proposal.tool, proposal.arguments)
        if step.status != "waiting":  # A finished run could not be resumed.
            await run.afinish(success=step.ok)
    return reply(step)


@app.get("/approvals")
def waiting(manager: Manager) -> list[lusser.Approval]:
    return executor.approvals.list()


@app.post("/approvals/{approval_id}")
def decide(approval_id: str, answer: Answer, manager: Manager) -> dict[str, Any]:
    record = executor.approvals.approve if answer.approved else executor.approvals.reject
    record(approval_id, by=manager, reason=answer.reason)
    return reply(executor.resume(approval_id))


@app.exception_handler(lusser.ApprovalError)
def refuse(request: Request, error: lusser.ApprovalError) -> JSONResponse:
    return JSONResponse({"detail": str(error)}, status_code=409)


if __name__ == "__main__":
    from uuid import uuid4

    from fastapi.testclient import TestClient

    sam = TestClient(app, headers={"Authorization": "Bearer sam-token"})
    maria = TestClient(app, headers={"Authorization": "Bearer maria-token"})
    arguments = {"order_id": f"A-{uuid4().hex[:6]}", "amount": 250}
    asked = sam.post("/tickets/17", json={"tool": "refund", "arguments": arguments}).json()
    print(asked["status"])
    print(
        maria.post(f"/approvals/{asked['approval_id']}", json={"approved": True}).json()["message"]
    )
