"""`python -m lusser_dashboard`, by itself."""

import socket
import subprocess
import sys
from urllib.request import ProxyHandler, build_opener

import pytest

DASHBOARD = (sys.executable, "-m", "lusser_dashboard")

pytestmark = pytest.mark.slow


def test_alone_it_serves_on_loopback():
    with subprocess.Popen([*DASHBOARD, "--port", "0"], stdout=subprocess.PIPE, text=True) as child:
        try:
            url = child.stdout.readline().split()[-1]
            assert url.startswith("http://127.0.0.1:")
            assert build_opener(ProxyHandler({})).open(url, timeout=120).status == 200
        finally:
            child.kill()


def test_it_exits_with_its_parent():
    ended = subprocess.run([*DASHBOARD, "--port", "0", "--exit-with-parent"], input=b"", timeout=60)
    assert ended.returncode == 0


def test_a_port_in_use_is_one_line():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        ended = subprocess.run([*DASHBOARD, "--port", port], capture_output=True, text=True)

    [line] = ended.stderr.splitlines()
    assert (ended.returncode, port in line) == (2, True)
