"""Marks for the tests that some operating systems cannot run."""

import os

import pytest


def posix(need):
    return pytest.mark.skipif(os.name != "posix", reason=f"needs POSIX {need}")
