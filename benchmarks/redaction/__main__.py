"""Run `python -m benchmarks.redaction` in a git checkout that has every extra installed.

The secrets are 20 kinds of password, token, key, address and card, each in up to 50 places:
settings, code, logs, URLs, headers and JSON. A secret is missed if any 8 of its characters in a row
survive. The same generator was used to tune the rules.

Every changed line of code counts as damage, with the `email` pattern off. Lexers and parsers suffer
most. By a model's labels, none of the changed lines in the held-out libraries holds a credential.
About half are names in scikit-learn that start with `sk-` or `sk_`, and most others give a value to
a `token` or a `sig`. A few of the standard library's hold an example password or cookie.

Each speed is the best of five passes.
"""

import ast
import base64
import json
import re
import sys
import sysconfig
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from random import Random

from benchmarks.redaction import simulated
from benchmarks.redaction.release import released
from lusser.redaction import Redactor

# The rules were tuned on the first group, so it is not measured. A package whose changed lines
# lead to a rule moves there.
TUNED_ON = (
    "openai requests pydantic_ai langchain_core httpx mcp starlette jwt psycopg sqlglot click"
    " tiktoken langsmith jinja2 anthropic agents langgraph langchain_openai urllib3 streamlit"
    " fastapi uvicorn pydantic grpc opentelemetry cryptography rich httpcore"
    " playwright pyspark pandas pyarrow polars langchain langgraph_sdk requests_toolbelt websockets"
    " prometheus_client typer setuptools"
    " _pytest altair anyio dateutil duckdb google griffe hypothesis itsdangerous joblib jsonschema"
    " logfire_api markdown_it mcp_types openinference py4j pycparser pydeck pygments yaml"
)
HELD_OUT = (
    "PIL docstring_parser execnet filelock formulaic mypy mypyc narwhals patsy pip/_internal"
    " pydantic_graph python_multipart regex sklearn tenacity truststore watchdog"
)
_REPORTING = re.compile(r"debug|info|warn(ing)?|error|exception|\w+(Error|Exception)")

Redact = Callable[[str], str]


def sources(packages: str) -> list[str]:
    root = Path(sysconfig.get_path("purelib"))
    paths = (path for name in packages.split() for path in sorted((root / name).rglob("*.py")))
    return [path.read_text(encoding="utf-8", errors="replace") for path in paths]


def standard_library() -> list[str]:
    root = Path(sysconfig.get_path("stdlib"))
    left_out = {"site-packages", "test", "tests", "idle_test"}  # not every Python ships its tests
    paths = (it for it in sorted(root.rglob("*.py")) if left_out.isdisjoint(it.parts))
    return [path.read_text(encoding="utf-8", errors="replace") for path in paths]


def reports(source: str) -> Iterator[str]:
    """The messages that a file raises or logs, with their placeholders unfilled."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Call) and node.args:
            name = getattr(node.func, "attr", getattr(node.func, "id", ""))
            if _REPORTING.fullmatch(name) and isinstance(
                node.args[0], ast.Constant | ast.JoinedStr
            ):
                yield ast.unparse(node.args[0]).removeprefix("f")[1:-1]


def lines_changed(redact: Redact, texts: list[str]) -> int:
    changed = ((text, redacted) for text in texts if (redacted := redact(text)) != text)
    return sum((Counter(a.split("\n")) - Counter(b.split("\n"))).total() for a, b in changed)


def microseconds_a_kilobyte(redact: Redact, texts: list[str]) -> float:
    def once() -> float:
        began = time.process_time()
        for text in texts:
            redact(text)
        return time.process_time() - began

    return min(once() for _ in range(5)) * 1e9 / sum(map(len, texts))


def print_misses(old: Redact, new: Redact) -> None:
    leaks = list(simulated.leaks(seed=2, rounds=50))
    before, after = ({it for it in leaks if it.survives(way(it.text))} for way in (old, new))
    print(f"Missed, of {len(leaks):,} secrets: {len(before)} -> {len(after)}")
    print(f"  caught by 0.1.0 only: {[it.text[:80] for it in after - before]}")
    print(f"  by kind: {dict(Counter(it.kind for it in after))}")


def print_damage(old: Redact, new: Redact) -> None:
    files = sources(HELD_OUT)
    bodies = {
        "source held out, by line": "\n".join(files).split("\n"),
        "source held out, by file": files,
        "the standard library, by line": "\n".join(standard_library()).split("\n"),
        "held-out log and error messages": [text for source in files for text in reports(source)],
        "order numbers with a label": simulated.order_numbers(2, 20_000),
        "order numbers alone": simulated.order_numbers(2, 20_000, ("@S",)),
    }
    for name, texts in bodies.items():
        lines = sum(text.count("\n") + 1 for text in texts)
        counts = f"{lines_changed(old, texts)} -> {lines_changed(new, texts)}"
        print(f"Changed, of {lines:,} lines of {name}: {counts}")


def print_speed(old: Redact, new: Redact) -> None:
    chance = Random(2)
    image = chance.randbytes(750_000)
    bodies = {
        "messages": simulated.messages(2, 200, with_address=False),
        "messages with an address": simulated.messages(2, 200, with_address=True),
        "source files": sources("urllib3"),
        "data URI": [
            json.dumps({"url": "data:image/png;base64," + base64.b64encode(image).decode()})
        ],
        "URL-safe base64": [json.dumps({"data": base64.urlsafe_b64encode(image).decode()})],
        "embeddings": [json.dumps([[chance.gauss() for _ in range(1536)] for _ in range(30)])],
    }
    for name, texts in bodies.items():
        before, after = (microseconds_a_kilobyte(way, texts) for way in (old, new))
        print(f"CPU µs a kB, {name}: {before:.1f} -> {after:.1f}")


def main() -> None:
    parts = sys.argv[1:] or ["misses", "damage", "speed"]
    with tempfile.TemporaryDirectory() as folder:
        old = released(Path(folder))
    if "misses" in parts:
        print_misses(old().text, Redactor().text)
    if "damage" in parts:  # an author's address in a library is rightly masked, so it is left out
        print_damage(old(disabled=["email"]).text, Redactor(disabled=["email"]).text)
    if "speed" in parts:
        print_speed(old().text, Redactor().text)


if __name__ == "__main__":
    main()
