"""Starting a child process that the collector stops by itself."""

import subprocess
import sys
from collections.abc import Sequence
from typing import Any


def start_child(command: Sequence[str], **options: Any) -> subprocess.Popen[bytes]:
    """The child's input is a pipe, which closes even if this process is killed.

    It has a process group of its own, so that Ctrl-C reaches only the collector.
    """
    if sys.platform == "win32":
        options["creationflags"] = subprocess.CREATE_NEW_PROCESS_GROUP
    else:
        options["process_group"] = 0
    return subprocess.Popen(command, stdin=subprocess.PIPE, **options)
