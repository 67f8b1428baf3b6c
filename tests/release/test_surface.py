"""A program written against a release keeps working in every later one."""

import pytest

from tests.release import surface


def lacking(these, of_those):
    """What `of_those` has and `these` do not."""
    missing = {name: {*facts} - {*these.get(name, ())} for name, facts in of_those.items()}
    return {name: facts for name, facts in missing.items() if facts or name not in these}


def assert_recorded(found, record):
    assert not lacking(found, record), "This has left the public surface. Put it back."
    assert not lacking(record, found), "Make it private, or run python -m tests.release.surface."


def test_nothing_leaves_and_nothing_joins_unnoticed():
    adapters = "python lusser.integrations."
    record = {name: facts for name, facts in surface.recorded().items() if adapters not in name}

    assert_recorded(surface.current(), record)


@pytest.mark.slow
@pytest.mark.parametrize("module", surface.ADAPTERS)
def test_nor_in_an_adapter(module):
    pytest.importorskip(module, exc_type=ImportError)
    record = {name: facts for name, facts in surface.recorded().items() if module in name}

    assert_recorded(dict(surface.python([module])), record)


def test_a_lost_keyword_and_a_new_required_one_are_both_breaks():
    def released(tool, *, confidence=None): ...
    def grown(tool, *, confidence=None, call_id=None): ...
    def shrunk(tool): ...
    def stricter(tool, *, confidence=None, call_id): ...

    record, *later = ({"f": surface._parameters(f)} for f in (released, grown, shrunk, stricter))

    assert [bool(lacking(each, record)) for each in later] == [False, True, True]
