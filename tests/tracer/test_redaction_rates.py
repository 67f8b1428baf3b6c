"""Redaction on many inputs: what it misses, what it damages, and what it need not read."""

import base64
import json
import re
import subprocess
from random import Random

import pytest

from benchmarks.redaction import simulated
from benchmarks.redaction.__main__ import lines_changed, sources
from benchmarks.redaction.release import released
from lusser.redaction import MARK, Redactor, addresses, payloads

redactor = Redactor()
KEY = "sk-" + "proj-a1B2c3D4e5F6g7H8i9J0"
AWS_KEY = "AKIA" + "IOSFODNN7EXAMPLE"
IMAGE = Random(1).randbytes(60_000)
NUMBERS = [Random(seed).gauss() for seed in range(1536)]
PAYLOADS = {
    "base64": base64.b64encode(IMAGE).decode(),
    "data URI": "data:image/png;base64," + base64.b64encode(IMAGE).decode(),
    "wrapped": base64.encodebytes(IMAGE).decode(),
    # About one megabyte in five holds `-sk-` by chance.
    "URL-safe": "-sk-".join([base64.urlsafe_b64encode(IMAGE).decode()] * 2),
    "floats": json.dumps(NUMBERS),
    "integers": json.dumps(list(range(50_000, 52_000))),
}


@pytest.fixture(scope="module")
def first_release(tmp_path_factory):
    try:
        return released(tmp_path_factory.mktemp("release"))
    except (OSError, subprocess.CalledProcessError):
        pytest.skip("needs the git history")


def test_no_simulated_secret_survives():
    """Brackets in a bare value, or a dash that starts a flag's value, make its extent unclear."""
    leaks = [it for it in simulated.leaks(1, 3) if not re.search(r"^-|[][(){}]", it.secret)]
    assert len(leaks) > 1500
    assert [it.text for it in leaks if it.survives(redactor.text(it.text))] == []


def test_what_the_first_release_caught_is_caught(first_release):
    old = first_release()
    missed = [it for it in simulated.leaks(1, 5) if it.survives(redactor.text(it.text))]
    assert [it.text for it in missed if not it.survives(old.text(it.text))] == []


def test_library_source_has_a_tenth_of_the_first_releases_damage(first_release):
    files = sources("requests urllib3 uvicorn")
    old, new = (
        lines_changed(it(disabled=["email"]).text, files) for it in (first_release, Redactor)
    )
    assert old > 50
    assert new <= old / 10


def test_labelled_order_numbers_are_kept():
    assert lines_changed(redactor.text, simulated.order_numbers(1, 3000)) == 0


@pytest.mark.parametrize("wrap", [str, json.dumps])
@pytest.mark.parametrize("kind", PAYLOADS)
def test_a_payload_is_kept_unread_and_the_secrets_beside_it_go(kind, wrap):
    template = f"<> {PAYLOADS[kind]} <> pin=<>"
    text = wrap(template.replace("<>", KEY))

    assert redactor.text(text) == wrap(template.replace("<>", MARK))
    assert len(payloads.remove(text, lambda _: False)[0]) < 1000


@pytest.mark.parametrize("kind", ["floats", "integers"])
def test_json_around_a_row_of_numbers_stays_json(kind):
    value = {"vector": json.loads(PAYLOADS[kind]), "pin": 1, "secret": NUMBERS}
    assert redactor.value(value) == {**value, "pin": MARK, "secret": MARK}
    assert redactor.field("embedding", NUMBERS) == NUMBERS


@pytest.mark.parametrize("template", ["password={}", "Bearer {}", '{{"api_key": "{}"}}'])
def test_a_payload_that_is_a_secret_goes_whole(template):
    assert redactor.text(template.format(PAYLOADS["base64"])) == template.format(MARK)


@pytest.mark.parametrize(
    ("unit", "secret"),
    [
        *(("word+", AWS_KEY), ("word\n", AWS_KEY), ("word+", "4242424242424242")),
        *(("word\n", KEY), ("word_", KEY), ("word-", "ghp_" + "a1" * 18)),
        *(("17,", "4242424242424242"), ("0.5, ", "4242 4242 4242 4242")),
    ],
)
def test_a_secret_in_the_middle_of_a_payload_goes(unit, secret):
    assert secret not in redactor.text(unit * 1000 + secret + unit[-1] + unit * 1000)


def test_a_users_pattern_and_a_hidden_value_reach_into_a_payload():
    text, inside = PAYLOADS["base64"], PAYLOADS["base64"][5000:5020]

    assert redactor.hiding({"pin": inside}).text(text) == text.replace(inside, MARK)
    assert Redactor([re.compile(re.escape(inside))]).text(text) == text.replace(inside, MARK)
    assert Redactor([re.compile(r"\d{12}")]).text(text) == text


def test_an_address_in_a_message_is_masked_without_parsing_it():
    for text in simulated.messages(1, 10, with_address=True):
        assert addresses.mask_in_place(text) == text.replace("mia.li@example.com", MARK)
