"""Have other tools write the samples in tests/collector/importers/exports.

    python scripts/make_export_samples.py TOOL...

Run it in a virtual environment of its own, with the packages that each function's docstring names.
Every tool records the same simulated run, with its telemetry and its downloads turned off.
"""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

SAMPLES = Path(__file__).resolve().parents[1] / "tests/collector/importers/exports"
OFFLINE = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_ENABLE_ASYNC_TRACE_LOGGING": "false",
    "PHOENIX_TELEMETRY_ENABLED": "false",
    "PHOENIX_ALLOW_EXTERNAL_RESOURCES": "false",
    "PHOENIX_ALLOWED_SANDBOX_PROVIDERS": "NONE",
    "PHOENIX_DISABLE_AGENT_ASSISTANT": "true",
    "PHOENIX_HOST": "127.0.0.1",
    "LANGSMITH_TRACING": "false",
}
# Phoenix has no setting that keeps its gRPC port on loopback, and the sample does not need it.
PHOENIX_SERVER = """
import contextlib, phoenix.server.app, phoenix.server.main
phoenix.server.app.GrpcServer = lambda *args, **options: contextlib.nullcontext()
phoenix.server.main.main()
"""

MODEL, USER, CONVERSATION = "gpt-4o", "ada", "chat-1"
REQUEST, ANSWER = "Refund order 7.", "The card was declined."
# The tool that each model call asks for, and its input, cached and output tokens.
CALLS = [("look_up", 100, 0, 20), ("refund", 150, 64, 25), (None, 200, 128, 30)]
SCORE, VALUE, COMMENT = "helpful", 0.25, "No refund was made."

Json = dict[str, Any]
Trace = Callable[[str, str, Callable[..., Any]], Callable[..., Any]]  # wraps a kind of function


def use_tool(name: str) -> str:
    if name == "refund":
        raise ValueError("card declined")
    return "Order 7 is paid."


def complete(messages: list[Json]) -> Json:
    """A scripted answer, in the shape of OpenAI's chat completions."""
    tool, read, cached, written = CALLS[len(messages) // 2]
    message: Json = {"role": "assistant", "content": None if tool else ANSWER}
    if tool:
        function = {"name": tool, "arguments": '{"order": 7}'}
        message["tool_calls"] = [{"id": f"call_{tool}", "type": "function", "function": function}]
    usage = {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}
    usage |= {"prompt_tokens_details": {"cached_tokens": cached}}
    return {"model": MODEL, "choices": [{"index": 0, "message": message}], "usage": usage}


def run_agent(trace: Trace) -> None:
    def support(request: str) -> str:
        messages: list[Json] = [{"role": "user", "content": request}]
        while True:
            message = trace("model", "chat", complete)(messages=[*messages])["choices"][0][
                "message"
            ]
            if "tool_calls" not in message:
                return message["content"]
            [call] = message["tool_calls"]
            name = call["function"]["name"]
            try:
                result = trace("tool", name, tool_named(name))(order=7)
            except ValueError as error:
                result = str(error)
            messages += [message, {"role": "tool", "tool_call_id": call["id"], "content": result}]

    trace("agent", "support", support)(request=REQUEST)


def tool_named(name: str) -> Callable[[int], str]:
    return lambda order: use_tool(name)


def save(name: str, text: str) -> None:
    """Stack traces and metadata name this machine's folders, which are left out."""
    text = re.sub(r"""(?<=["'])(file://)?/[\w./-]*/""", "", text)
    (SAMPLES / name).write_text(text.rstrip() + "\n")


def lines(records: list[Any]) -> str:
    return "\n".join(json.dumps(record, default=str) for record in records)


def mlflow_samples() -> None:
    """mlflow-skinny, sqlalchemy, alembic, pandas"""
    import mlflow

    def trace(kind: str, name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def traced(**arguments: Any) -> Any:
            span_type = {"model": "CHAT_MODEL"}.get(kind, kind.upper())
            with mlflow.start_span(name, span_type) as span:
                mlflow.update_current_trace(user=USER, session_id=CONVERSATION)
                span.set_inputs(arguments)
                span.set_outputs(result := function(**arguments))
                if kind == "model":
                    _, read, cached, written = CALLS[len(arguments["messages"]) // 2]
                    usage = {"input_tokens": read, "output_tokens": written}
                    usage |= {"total_tokens": read + written, "cache_read_input_tokens": cached}
                    span.set_attributes(
                        {"mlflow.chat.tokenUsage": usage, "mlflow.llm.model": MODEL}
                    )
                return result

        return traced

    mlflow.set_tracking_uri("sqlite:///mlflow.db")
    run_agent(trace)
    trace_id = mlflow.get_last_active_trace_id()
    mlflow.log_feedback(trace_id=trace_id, name=SCORE, value=VALUE, rationale=COMMENT)
    mlflow.log_expectation(trace_id=trace_id, name="answer", value="Refunded.")
    save("mlflow.json", mlflow.get_trace(trace_id).to_json())
    save("mlflow-table.csv", mlflow.search_traces().to_csv(index=False))


def langsmith_samples() -> None:
    """langsmith. Its server is not public, so the SDK's record gets what the server would add."""
    import langsmith
    from langsmith.schemas import Run

    trees = []

    def trace(kind: str, name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def traced(**arguments: Any) -> Any:
            run_type = {"model": "llm", "agent": "chain"}.get(kind, kind)
            metadata = {"thread_id": CONVERSATION, "user_id": USER}
            metadata |= {"ls_model_name": MODEL, "ls_provider": "openai"} if kind == "model" else {}
            with langsmith.trace(name, run_type, inputs=arguments, metadata=metadata) as tree:
                trees.append(tree)
                result = function(**arguments)
                tree.end(outputs=result if kind == "model" else {"output": result})
                return result

        return traced

    with langsmith.tracing_context(enabled="local"):
        run_agent(trace)
    runs = []
    for tree in trees:
        added: Json = {"status": "error" if tree.error else "success"}
        if usage := (tree.outputs or {}).get("usage"):
            added |= {name: usage[name] for name in ("prompt_tokens", "completion_tokens")}
        if not tree.parent_run_id:
            added |= {"prompt_tokens": 450, "completion_tokens": 75}  # a parent sums its children
            added["feedback_stats"] = {SCORE: {"n": 1, "avg": VALUE, "comments": [COMMENT]}}
        fields = tree.model_dump(exclude={"child_runs"}, exclude_none=True)
        runs.append(Run(**fields | added).model_dump_json())
    save("langsmith.jsonl", "\n".join(runs))


def trace_with_openinference(processor: Any) -> None:
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import TracerProvider

    provider = TracerProvider(resource=Resource({"service.name": "support"}))
    provider.add_span_processor(processor)

    def trace(kind: str, name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def traced(**arguments: Any) -> Any:
            with provider.get_tracer("sample").start_as_current_span(name) as span:
                given = arguments.get("request") or json.dumps(arguments)
                span.set_attributes({"session.id": CONVERSATION, "user.id": USER})
                span.set_attribute(
                    "openinference.span.kind", {"model": "LLM"}.get(kind, kind.upper())
                )
                span.set_attribute("input.value", given)
                result = function(**arguments)
                span.set_attribute(
                    "output.value", json.dumps(result) if kind == "model" else result
                )
                if kind == "model":
                    span.set_attributes(dict(model_attributes(arguments["messages"], result)))
                return result

        return traced

    run_agent(trace)
    provider.shutdown()


def model_attributes(messages: list[Json], answer: Json) -> Iterator[tuple[str, Any]]:
    usage = answer["usage"]
    yield "llm.model_name", MODEL
    yield "llm.token_count.prompt", usage["prompt_tokens"]
    yield "llm.token_count.completion", usage["completion_tokens"]
    yield (
        "llm.token_count.prompt_details.cache_read",
        usage["prompt_tokens_details"]["cached_tokens"],
    )
    for side, listed in (("input", messages), ("output", [answer["choices"][0]["message"]])):
        for number, message in enumerate(listed):
            prefix = f"llm.{side}_messages.{number}.message."
            for name in ("role", "content", "tool_call_id"):
                if message.get(name):
                    yield prefix + name, message[name]
            for call in message.get("tool_calls", ()):
                yield prefix + "tool_calls.0.tool_call.id", call["id"]
                for name, value in call["function"].items():
                    yield f"{prefix}tool_calls.0.tool_call.function.{name}", value


def console_samples() -> None:
    """opentelemetry-sdk"""
    from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor

    with Path("console").open("w") as file:
        trace_with_openinference(SimpleSpanProcessor(ConsoleSpanExporter(out=file)))
    save("console.txt", Path("console").read_text())


@contextmanager
def phoenix_server() -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    settings = {"PHOENIX_PORT": str(port), "PHOENIX_WORKING_DIR": str(Path.cwd())}
    command = [sys.executable, "-c", PHOENIX_SERVER, "serve"]
    with subprocess.Popen(command, env=os.environ | settings) as server:
        try:
            wait_for(lambda: socket.create_connection(("127.0.0.1", port)).close() or True)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.terminate()


def wait_for(condition: Callable[[], bool]) -> None:
    for _ in range(300):
        with suppress(OSError):
            if condition():
                return
        time.sleep(1)
    raise TimeoutError


def phoenix_samples() -> None:
    """arize-phoenix"""
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.trace.export import BatchSpanProcessor
    from phoenix.client import Client

    with phoenix_server() as url:
        trace_with_openinference(BatchSpanProcessor(OTLPSpanExporter(f"{url}/v1/traces")))
        api, project = Client(base_url=url).spans, {"project_identifier": "default"}
        wait_for(lambda: len(api.get_spans(**project)) == 6)
        spans = api.get_spans(**project)
        [root] = [span["context"]["span_id"] for span in spans if not span.get("parent_id")]
        api.add_span_annotation(
            span_id=root, annotation_name=SCORE, score=VALUE, explanation=COMMENT, sync=True
        )
        save("phoenix.jsonl", lines([*spans, *api.get_span_annotations(spans=spans, **project)]))
        table = api.get_spans_dataframe(**project)
        save("phoenix-table.jsonl", table.to_json(orient="records", lines=True).replace("\\/", "/"))
        save("phoenix-table.csv", table.to_csv())


def inspect_samples() -> None:
    """inspect-ai"""
    import inspect_ai
    from inspect_ai.dataset import Sample
    from inspect_ai.model import ModelOutput, ModelUsage, get_model
    from inspect_ai.scorer import model_graded_qa
    from inspect_ai.solver import generate, use_tools
    from inspect_ai.tool import ToolDef, ToolError

    def tool(name: str) -> ToolDef:
        async def execute(order: int) -> str:
            try:
                return use_tool(name)
            except ValueError as error:
                raise ToolError(str(error)) from None

        # Inspect keeps a text of over 100 characters as an attachment.
        return ToolDef(execute, name, "Acts on one order. " * 6, {"order": "Its number."})

    def answers() -> Iterator[ModelOutput]:
        for name, read, cached, written in CALLS * 2:
            output = ModelOutput.from_content(MODEL, ANSWER)
            if name:
                output = ModelOutput.for_tool_call(MODEL, name, {"order": 7}, content="")
            output.usage = ModelUsage(
                input_tokens=read - cached,
                input_tokens_cache_read=cached,
                output_tokens=written,
                total_tokens=read + written,
            )
            yield output

    def grades() -> Iterator[ModelOutput]:
        for grade in "IC":
            output = ModelOutput.from_content("grader", f"GRADE: {grade}")
            output.usage = ModelUsage(input_tokens=9, output_tokens=1, total_tokens=10)
            yield output

    for kind in ("eval", "json"):
        task = inspect_ai.Task(
            [Sample(REQUEST, target="Refunded.", id="order-7")],
            solver=[use_tools(tool("look_up"), tool("refund")), generate()],
            scorer=model_graded_qa(model=get_model("mockllm/grader", custom_outputs=grades())),
            name="support",
            epochs=2,
        )
        model = get_model("mockllm/model", custom_outputs=answers())
        options = {"log_dir": "logs", "log_format": kind, "max_samples": 1, "display": "none"}
        [log] = inspect_ai.eval(task, model, **options)
        if kind == "eval":
            shutil.copy(log.location, SAMPLES / "inspect.eval")
        else:
            save("inspect.json", lines([json.loads(Path(log.location).read_text())]))


def atif_samples() -> None:
    """atif, whose models check the trajectory and write it"""
    from atif import Trajectory

    steps: list[Json] = [{"source": "user", "message": REQUEST}]
    for name, read, cached, written in CALLS:
        metrics = {"prompt_tokens": read, "cached_tokens": cached, "completion_tokens": written}
        steps.append({"source": "agent", "message": "" if name else ANSWER, "metrics": metrics})
        if name:
            result = "Error: card declined" if name == "refund" else use_tool(name)
            call = {"tool_call_id": name, "function_name": name, "arguments": {"order": 7}}
            observation = {"results": [{"source_call_id": name, "content": result}]}
            steps[-1] |= {"tool_calls": [call], "observation": observation}
    for number, step in enumerate(steps, 1):
        step |= {"step_id": number, "timestamp": f"2026-03-01T10:00:0{number}Z"}
    agent = {"name": "support", "version": "1.0", "model_name": MODEL}
    trajectory = Trajectory(
        schema_version="ATIF-v1.8", session_id=CONVERSATION, agent=agent, steps=steps
    )
    save("atif.json", trajectory.model_dump_json(exclude_none=True))


def main() -> None:
    os.environ |= OFFLINE
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ["XDG_DATA_HOME"] = folder
        for tool in sys.argv[1:]:
            globals()[f"{tool}_samples"]()


if __name__ == "__main__":
    main()
