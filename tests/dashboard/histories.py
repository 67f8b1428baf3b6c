"""Runs to look at, made by the real executor in the home that the environment names."""

import lusser

# Markdown, an image, HTML and a formula. Its addresses are on a closed loopback port.
HOSTILE = (
    "=1+1 **bold** ![i](http://127.0.0.1:9/a.png) <img src=http://127.0.0.1:9/b.png> "
    "<em>x</em> \"'$x$ :red[r]"
)
PAGES = ("", "runs", "review", "approvals", "tools", "scores", "confidence", "compare", "sql")


def five_steps(agent="support", run_id="five", **options):
    latencies, confidences = (45.2, 38.7, 210.5, 55.1, 30.0), (0.95, 0.91, 0.61, 0.88, 0.52)
    with lusser.run(agent, run_id=run_id, **options) as run:
        for number, (ms, sure) in enumerate(zip(latencies, confidences, strict=True), 1):
            run.record(f"tool_{number}", {"n": number}, "fine", latency_ms=ms, confidence=sure)


def lookup(agent, run_id, *, order="A-1", fails=False, success=None, **options):
    with lusser.run(agent, run_id=run_id, input="Where is my order?", **options) as run:
        run.record("find_customer", {"email": "ada@example.com"}, "C-1", confidence=0.9)
        failure = LookupError(f"no order {order}") if fails else None
        arguments = {"order": order, "email": "ada@example.com"}
        run.record("get_order", arguments, "shipped", failure=failure, confidence=0.8)
        run.finish(success=success, output="It has shipped.")


def two_versions(agent, tasks=12):
    """v1 never completes, and v2 always does."""
    for task in range(tasks):
        for version, good in (("v1", False), ("v2", True)):
            name = f"{agent}-{version}-{task}"
            lookup(agent, name, fails=not good, success=good, version=version, task=f"case-{task}")


class Shop:
    """An agent whose refund needs approval."""

    def __init__(
        self, agent="shop", *, crashes=False, approval=False, tracer_provider=None, **options
    ):
        self.agent, self.paid = agent, []

        def refund(order: str, amount: int) -> str:
            """Give the money for one order back."""
            self.paid.append((order, amount))
            if crashes:
                raise ConnectionError("the bank hung up")
            return "refunded"

        rules = {"irreversible": True, "needs_approval": approval or not crashes, **options}
        tool = lusser.tool(**rules)(refund)
        self.executor = lusser.Executor([tool], tracer_provider=tracer_provider)

    def work(self, run_id, amount=100, confidence=None):
        """One try at the task. It finishes once the refund has gone through."""
        with self.executor.run(self.agent, run_id=run_id, input="Refund me.") as run:
            if not run.summary()["total_steps"]:
                run.record("get_order", {"order": run_id}, "broken", confidence=0.4)
            step = run.call("refund", {"order": run_id, "amount": amount}, confidence=confidence)
            if step.ok:
                run.finish(success=True)
        return step


def hostile():
    """Runs, and a waiting call, in which every text is HOSTILE. The first has that id too."""
    text = HOSTILE
    labels = {"task": text, "conversation": text, "principal": text, "attributes": {text: text}}
    for run_id, version, good in ((text, text, False), (f"{text} 2", f"{text} 2", True)):
        with lusser.run(text, run_id=run_id, version=version, input=text, **labels) as run:
            run.record_model(text, input_tokens=1, output_tokens=1, finish_reason=text)
            run.record(text, {text: text}, text, confidence=0.9)
            failure = None if good else ValueError(text)
            run.record(text, {text: [text]}, text, confidence=0.3, failure=failure)
            run.record_model(text, error=text)
            run.score(text, text, comment=text, step=1)
            run.score(f"{text} 2", good)
            run.finish(success=good, output=text)
    tool = lusser.Tool.from_schema(
        "send", text, {"type": "object"}, lambda **_: text, irreversible=True
    )
    with lusser.Executor([tool]).run(text, input=text, principal=text) as run:
        run.record(text, {text: text}, text)
        return run.call("send", {text: text}).approval_id
