"""Runs the framework guards' property test on an earlier commit's code, and then on this code.

    python scripts/check_promises.py [--before COMMIT] [--histories N]

It succeeds only if the earlier code breaks a promise and this code breaks none.

The test drives LangChain, a LangGraph graph, Pydantic AI and the OpenAI Agents SDK with a scripted
model. Its seeded histories have pauses, resumes, retries, cancellations, repeated and empty call
ids, abandoned turns, restarts and ledger stalls. The earlier commit is release 0.1 by default.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
PACKAGES = ("tracer", "collector")
RELEASE_0_1 = "f74c749"


def run_test(source: Path, histories: int) -> subprocess.CompletedProcess[str]:
    """Without the project's fixtures, which import internals that the earlier code may lack."""
    options = ["-q", "--noconftest", "--show-capture=no", "-rN", "--timeout=0"]
    with tempfile.TemporaryDirectory() as home:
        settings = {n: it for n, it in os.environ.items() if not n.startswith(("LUSSER_", "OTEL_"))}
        settings |= {
            "PYTHONPATH": os.pathsep.join(str(source / package) for package in PACKAGES),
            "LUSSER_HOME": home,
            "LUSSER_TEST_HISTORIES": str(histories),
            "PYDANTIC_AI_NO_VERSION_CHECK": "1",
            "LANGSMITH_TRACING": "false",
        }
        command = [sys.executable, "-m", "pytest", *options, "tests/tracer/integrations/stateful"]
        result = subprocess.run(command, cwd=ROOT, env=settings, stdout=subprocess.PIPE, text=True)
    print(result.stdout, flush=True)
    return result


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--before", default=RELEASE_0_1, help="a commit; release 0.1 by default")
    parser.add_argument("--histories", type=int, default=40, help="for each framework")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as earlier:
        archive = subprocess.check_output(["git", "archive", given.before, *PACKAGES], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", earlier], input=archive, check=True)
        print(f"The code of {given.before}:", flush=True)
        before = run_test(Path(earlier), given.histories)
    print("This code:", flush=True)
    now = run_test(ROOT, given.histories)
    broke_a_promise = f"Of {given.histories} histories" in before.stdout
    return 0 if broke_a_promise and now.returncode == 0 else 1


if __name__ == "__main__":
    sys.exit(main())
