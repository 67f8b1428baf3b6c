"""The redactor of release 0.1.0, which later ones are compared with."""

import importlib
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from lusser.redaction import Redactor

RELEASE = "f74c749"


def released(folder: Path) -> Callable[..., Redactor]:
    """The `Redactor` of release 0.1.0, from the git history."""
    (folder / "released").mkdir()
    for name in ("__init__", "names", "patterns", "redactor", "sieve", "values"):
        command = ["git", "show", f"{RELEASE}:tracer/lusser/redaction/{name}.py"]
        source = subprocess.check_output(command, text=True, cwd=Path(__file__).parent)
        source = source.replace("lusser.redaction", "released")
        source = source.replace(
            "from lusser import settings", "from lusser.redaction import settings"
        )
        source = source.replace("lusser.fingerprints", "lusser.util.fingerprints")
        (folder / f"released/{name}.py").write_text(source)
    sys.path.append(str(folder))
    redactor: Callable[..., Redactor] = importlib.import_module("released").Redactor
    sys.path.remove(str(folder))
    return redactor
