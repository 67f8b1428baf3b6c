"""The chat's API. Start it with `uvicorn app:app`, in this folder. See docs/tutorial.md."""

import threading
from collections import defaultdict
from typing import Any

import shop
import support
from fastapi import FastAPI, HTTPException
from pydantic import BaseModel

import lusser
from lusser_collector import History

USER = "ada@example.com"  # a stand-in for your sign-in, which must also say whose thread is whose

app = FastAPI()
locks: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)  # one turn at a time
last_runs: dict[str, str] = {}  # by thread


class Message(BaseModel):
    text: str


class Feedback(BaseModel):
    good: bool
    comment: str | None = None


class Notice(BaseModel):
    text: str
    kind: str
    status: str
    key: str


@app.post("/chats/{thread}")
def write(thread: str, message: Message) -> dict[str, str | None]:
    with locks[thread]:
        if support.pauses(thread):  # A new message would make LangGraph drop the pause.
            raise HTTPException(409, "Your refund is waiting for approval.")
        last_runs[thread], answer = support.reply(thread, USER, message.text)
    return {"answer": answer}


@app.get("/chats/{thread}")
def read(thread: str) -> list[str]:
    return support.transcript(thread)


@app.post("/chats/{thread}/feedback", status_code=204)
def rate(thread: str, feedback: Feedback) -> None:
    if thread not in last_runs:
        raise HTTPException(404, "This chat has no answer to rate.")
    run_id = last_runs[thread]
    History().score(run_id, "thumbs", feedback.good, comment=feedback.comment, source="user")


@app.post("/notices", status_code=204)
def hear(notice: Notice) -> None:
    """Anyone can post here, so the decision is read from the ledger, and not from the notice."""
    if notice.kind == "approval" and notice.status == "resolved":
        try:
            request = support.guard.approvals.get(notice.key)
        except lusser.ApprovalError as error:
            raise HTTPException(422, str(error)) from None
        if request.conversation:
            with locks[request.conversation]:
                support.resume(request)
    print(notice.text, flush=True)


@app.get("/payments")
def payments() -> list[dict[str, Any]]:
    return shop.payments
