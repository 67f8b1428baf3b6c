"""Loads what a user names as MODULE:NAME."""

import importlib
import os
import sys
from operator import attrgetter
from pathlib import Path
from typing import Any

from lusser.errors import LusserError
from lusser.util.values import describe_error


def load_named(given: str) -> Any:
    """MODULE is found as `python -m` finds it, or is the path of a Python file."""
    module, _, name = given.rpartition(":")
    if not module or not name:
        raise LusserError(f"{given!r} names no function. Write it like evals:groundedness.")
    folder = Path.cwd()
    if module.endswith(".py") or os.sep in module:
        if not (path := Path(module).with_suffix(".py")).is_file():
            raise LusserError(f"There is no file {path}. Check its path.")
        folder, module = path.resolve().parent, path.stem
    sys.path.insert(0, str(folder))
    try:
        loaded = importlib.import_module(module)
    except Exception as error:
        said = f"{type(error).__name__}: {describe_error(error)}"
        raise LusserError(f"Cannot import {module} from {folder} ({said}). Correct that.") from None
    try:
        return attrgetter(name)(loaded)
    except AttributeError:
        place = getattr(loaded, "__file__", None) or module
        raise LusserError(f"{place} has no {name!r}. Name a function that it defines.") from None
