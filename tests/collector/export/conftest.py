import shutil

import pytest

from lusser_cli.main import main
from tests.collector.export.histories import fill
from tests.collector.export.programs import real_jaeger


@pytest.fixture(scope="session")
def filled_once(tmp_path_factory):
    fill(home := tmp_path_factory.mktemp("filled"))
    return home


@pytest.fixture
def filled(filled_once, home):
    return shutil.copytree(filled_once, home)


@pytest.fixture
def jaeger():
    with real_jaeger() as urls:
        yield urls


@pytest.fixture
def lusser(capsys, monkeypatch, home):
    """Runs a command, and gives its exit status and what it printed on both streams."""

    def run(*arguments, home=home):
        monkeypatch.setenv("LUSSER_HOME", str(home))
        status = main([str(argument) for argument in arguments])
        return status, *capsys.readouterr()

    return run
