"""A scripted model on loopback, for the real clients and frameworks.

with ModelServer([calls("get_order", order_id="A-1"), says("It has shipped.")]) as server:
    OpenAI(base_url=server.url, api_key="none")      # chat completions and Responses
    Anthropic(base_url=server.origin, api_key="none")
"""

import json
import threading
from dataclasses import dataclass, field, replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.tracer.integrations.model_formats import FORMATS

MODEL = "gpt-4o-mini"
INPUT_TOKENS, OUTPUT_TOKENS = 100, 20


@dataclass(frozen=True)
class Call:
    name: str
    arguments: dict | str = field(default_factory=dict)  # text is sent as it is
    id: str | None = None  # made up when absent

    @property
    def json(self):
        return self.arguments if isinstance(self.arguments, str) else json.dumps(self.arguments)


@dataclass(frozen=True)
class Reply:
    text: str | None = None
    calls: tuple[Call, ...] = ()
    cut_off: bool = False  # the finish reason says that the tokens ran out
    logprobs: tuple[tuple[str, float], ...] | None = None  # (token, log-probability), if asked for
    others: tuple["Reply", ...] = ()  # the further choices, if `n` asks for them
    input_tokens: int = INPUT_TOKENS
    output_tokens: int = OUTPUT_TOKENS
    status: int = 200  # anything else is an error, with `text` as its message
    code: str | None = None
    headers: dict = field(default_factory=dict)
    overrides: dict = field(default_factory=dict)  # fields of the response, in its API's own shape


def says(text):
    return Reply(text)


def calls(name, arguments=None, /, **keywords):
    return Reply(calls=(Call(name, keywords if arguments is None else arguments),))


def together(*replies):
    """Several calls in one reply."""
    return Reply(calls=tuple(call for reply in replies for call in reply.calls))


def cut_off(reply):
    return replace(reply, cut_off=True)


def fails(status, message="The model is unwell.", code=None, **headers):
    named = {name.replace("_", "-"): str(value) for name, value in headers.items()}
    return Reply(message, status=status, code=code, headers=named)


class ModelServer:
    """Answers each request with the script's next reply; past its end, with an error.

    An entry may be a function from the request's body to a reply.
    """

    def __init__(self, script=()):
        self.script = list(script)
        self.requests = []  # the bodies, in order
        self.input_tokens = self.output_tokens = 0  # billed so far
        self._lock = threading.Lock()
        self._http = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._http.model = self
        self.origin = f"http://127.0.0.1:{self._http.server_port}"
        self.url = f"{self.origin}/v1"

    def __enter__(self):
        threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self._http.shutdown()
        self._http.server_close()

    def seen(self):
        """All that the model was ever sent, as one text."""
        return json.dumps(self.requests)

    def tool_results(self, request=-1):
        """The text of each tool message in a request, in any of the three formats."""
        body = self.requests[request]
        results = []
        for item in body.get("messages") or body["input"]:
            if item.get("role") == "tool":
                results.append(item["content"])
            elif item.get("type") == "function_call_output":
                results.append(item["output"])
            elif isinstance(blocks := item.get("content"), list):
                results += [b["content"] for b in blocks if b.get("type") == "tool_result"]
        return [
            result if isinstance(result, str) else "".join(p.get("text", "") for p in result)
            for result in results
        ]

    def _next(self, body):
        with self._lock:
            self.requests.append(body)
            turn = len(self.requests)
            reply = self.script.pop(0) if self.script else fails(400, "The script has ended.")
            reply = reply(body) if callable(reply) else reply
            if reply.status == 200:
                self.input_tokens += reply.input_tokens
                self.output_tokens += reply.output_tokens
        others = [_with_ids(other, f"{turn}_{n}") for n, other in enumerate(reply.others)]
        return replace(_with_ids(reply, turn), others=tuple(others)), turn


def _with_ids(reply, turn):
    named = [replace(c, id=c.id or f"call_{turn}_{n}") for n, c in enumerate(reply.calls)]
    return replace(reply, calls=tuple(named))


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        whole, events = FORMATS[self.path.split("?")[0]]
        reply, turn = self.server.model._next(body)
        kind = "application/json"
        if reply.status != 200:
            error = {"message": reply.text, "type": reply.code or "api_error", "code": reply.code}
            text = json.dumps({"type": "error", "error": error})
        elif body.get("stream"):
            kind = "text/event-stream"
            text = "".join(map(_event, events(whole(reply, body, turn) | reply.overrides)))
        else:
            text = json.dumps(whole(reply, body, turn) | reply.overrides)
        self.send_response(reply.status)
        for name, value in {"Content-Type": kind, **reply.headers}.items():
            self.send_header(name, value)
        self.send_header("Content-Length", str(len(text.encode())))
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *ignored):
        pass


def _event(event):
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n"
