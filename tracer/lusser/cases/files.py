"""Reads case files."""

import copy
import os
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from lusser.cases.histories import STYLES, Style
from lusser.cases.records import FORMAT, CaseRecord
from lusser.cases.yaml_text import read_yaml
from lusser.errors import UsageError

_SUFFIXES = (".yaml", ".yml")
_MOST_BYTES = 20_000_000
_LISTS = ("history", "follow_ups", "calls")
_CLEARER = {"extra_forbidden": "A case has no such key", "missing": "This key is needed"}


class Case:
    """A saved run: what the agent is asked, what its tools answer, and the effects expected.

    The YAML file has these keys:

    - `input` is the request, and `history` has the `user`, `assistant` and `tool` entries before
      it.
    - `follow_ups` has the user's later messages, if the run was an imported conversation.
    - `calls` has the calls that the agent may make. Records of one call answer in order, and the
      last repeats. A failed call has an `error`, and may have a `failure` kind. A rejected call is
      replayed from here too, so delete it if the agent must not even ask.
    - `effects` has the calls that the agent must make, each once, in any order.
    - `draft` makes the case fail while it is true.
    - `agent` names the agent. `principal` is a redacted id without roles, so give `run_trials` your
      own `principal` if a policy needs roles.

    Arguments must be equal, but a null or a default is the same as no argument. `<any>` stands for
    one argument's value, or for all the arguments. `[REDACTED]` fits whatever would be redacted. A
    call with no record gets an error, and fails the case.
    """

    def __init__(self, name: str, record: CaseRecord) -> None:
        self.name = name
        self.agent = record.agent
        self.principal = record.principal
        self._record = record

    @property
    def input(self) -> Any:
        return copy.deepcopy(self._record.input)  # No trial can change it for the next.

    @property
    def follow_ups(self) -> list[str]:
        """What the user went on to write, if the run was an imported conversation."""
        return [*self._record.follow_ups]

    def history(self, style: Style = "openai") -> list[dict[str, Any]]:
        """The conversation before `input`. LangChain and `lusser.agent` take OpenAI's style.

        For the OpenAI Agents SDK, use "openai-agents". For Pydantic AI, use
        `ModelMessagesTypeAdapter.validate_python(case.history("pydantic-ai"))`.
        """
        if style not in STYLES:
            raise UsageError(f"There is no style {style!r}. Use {', '.join(map(repr, STYLES))}.")
        turns = enumerate(self._record.history, 1)
        # Some providers take only an id of nine letters and digits.
        return [message for at, turn in turns for message in STYLES[style](turn, f"call{at:05}")]

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return f"<Case {self.name}>"


def load_cases(path: str | os.PathLike[str]) -> list[Case]:
    """The case in a file, or those in a folder and its subfolders. Each is named by its file."""
    path = Path(path)
    if path.is_file():
        return [Case(path.stem, _read(path))]
    names = sorted(
        file.relative_to(path)
        for file in path.rglob("*")
        if file.suffix.lower() in _SUFFIXES and file.is_file()
    )
    # Editors and archivers leave hidden copies.
    names = [name for name in names if not any(part.startswith(".") for part in name.parts)]
    if not names:  # A suite with no case would pass.
        raise UsageError(f"There is no case at {path}. Save one with `lusser case`.")
    return [Case(name.with_suffix("").as_posix(), _read(path / name)) for name in names]


def _read(path: Path) -> CaseRecord:
    if path.stat().st_size > _MOST_BYTES:
        raise UsageError(f"The case {path} has over {_MOST_BYTES:,} bytes. Shorten its results.")
    try:
        given = read_yaml(path.read_bytes())
        if not isinstance(given, dict):
            raise ValueError("It needs the keys input and effects")
        if type(given.get("format")) is not int or given["format"] <= FORMAT:
            return CaseRecord.model_validate(_with_empty_lists(given))
    except ValidationError as error:
        fault = _first_fault(error)
    except ValueError as error:
        fault = str(error)
    else:
        raise UsageError(f"The case {path} is from a newer Lusser. Upgrade Lusser.")
    raise UsageError(f"The case {path} cannot be read. {fault}. Correct the file.")


def _with_empty_lists(given: dict[str, Any]) -> dict[str, Any]:
    """Deleting a list's last entry leaves its key with a null."""
    return given | {key: [] for key in (*_LISTS, "effects") if given.get(key, ()) is None}


def _first_fault(error: ValidationError) -> str:
    """A misspelt key is named before the key that it leaves missing."""
    fault = min(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
    parts = (f"entry {it + 1}" if isinstance(it, int) else it for it in fault["loc"][:4])
    told = _CLEARER.get(fault["type"], fault["msg"].removeprefix("Value error, "))
    return f"{told} ({', '.join(parts)})" if fault["loc"] else told
