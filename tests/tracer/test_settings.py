import pytest

from lusser import redaction, settings
from lusser.errors import LusserError
from lusser.settings import configure


@pytest.fixture(autouse=True)
def unconfigure():
    yield
    configure(record_content=None, extra_patterns=None, disabled_patterns=None)


@pytest.mark.parametrize(
    ("text", "expected"),
    [("", True), ("On", True), (" false", False), ("0", False), ("nah", False)],
)
def test_the_content_switch(monkeypatch, text, expected):
    monkeypatch.setenv("LUSSER_RECORD_CONTENT", text)
    assert settings.records_content() is expected


def test_code_outranks_the_environment_until_it_hands_back(monkeypatch):
    monkeypatch.setenv("LUSSER_RECORD_CONTENT", "true")
    configure(record_content=False)
    configure(disabled_patterns=["email"])
    assert not settings.records_content()

    configure(record_content=None)
    assert settings.records_content()


def test_patterns_from_code():
    configure(extra_patterns=r"EMP-\d+", disabled_patterns="email")
    assert redaction.current().text("EMP-1 a@b.co pin=1") == "[REDACTED] a@b.co pin=[REDACTED]"


def test_patterns_from_the_environment(monkeypatch):
    monkeypatch.setenv("LUSSER_EXTRA_PATTERNS", "EMP-\\d{1,3}\r\n\nZ\\d")
    monkeypatch.setenv("LUSSER_DISABLED_PATTERNS", "Email, secret_name")

    assert redaction.current() is redaction.current()
    assert redaction.current().text("EMP-1 Z2 a@b.co pin=1") == "[REDACTED] [REDACTED] a@b.co pin=1"


def test_a_bad_setting_is_refused_and_changes_nothing():
    with pytest.raises(LusserError, match="not a regular expression"):
        configure(record_content=False, extra_patterns=["("])
    with pytest.raises(LusserError, match=r"'emails'.*Choose from.*email"):
        configure(disabled_patterns=["emails"])
    with pytest.raises(TypeError, match="True, False or None"):
        configure(record_content="false")

    assert settings.records_content()
