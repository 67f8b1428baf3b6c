"""Packing gives every text back byte for byte, and redacts what redacting it whole would."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lusser import redaction
from lusser_collector.content.expanding import Expander
from lusser_collector.content.packing import MAX_LENGTH, Packer
from lusser_collector.content.references import MARK, ids_in
from lusser_collector.errors import BadInput

KEY = "sk-proj-" + "Ab3" * 12

strings = st.builds(
    lambda piece, times: piece * times,
    st.text('ab "\\\n<é→😀{}[],', max_size=9),
    st.sampled_from([1, 1, 50, 50, 9000]),
)
values = st.recursive(
    strings | st.integers() | st.none(),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["role", "content", "parts"]), inner)
        | st.lists(st.fixed_dictionaries({"role": inner}), min_size=1, max_size=3)
        | inner.map(json.dumps)
    ),
    max_leaves=8,
)
styles = st.sampled_from(
    [{}, {"ensure_ascii": False}, {"separators": (",", ":")}, {"indent": 2, "ensure_ascii": False}]
)


def unpacked(packed):
    return Expander(packed.bodies).text(packed.text)


@settings(max_examples=200)
@given(values, styles, st.sampled_from([0, 0, 1]))
def test_any_text_comes_back_as_it_was_from_rows_that_are_all_short(value, style, cut):
    text = json.dumps(value, **style)
    text = text[: len(text) - cut]

    packed = Packer(str).text(text)

    assert unpacked(packed) == text
    assert max(map(len, [packed.text, *packed.bodies.values()])) <= MAX_LENGTH


@pytest.mark.parametrize(
    "text",
    [
        '{"role": "%s", "content": "x", "role": "%s"}' % ("a" * 300, "b" * 300),  # noqa: UP031
        '[{"role": "%s"},{"role": "b"} , {"role": "c"}]' % ("a" * 300),
        json.dumps([{"role": "<" * 300}]).replace("<", "\\u003c"),
        json.dumps([{"role": "\ud83d" * 300}]),
        json.dumps([{"role": float("nan"), "content": "a" * 300}]),
        '{"role":' * 2000 + "1" + "}" * 2000,
        json.dumps([{"role": "user", "content": number} for number in range(3000)]),
    ],
    ids=["twice", "separators", "escapes", "surrogate", "NaN", "deep", "long"],
)
def test_odd_json_comes_back_as_it_was(text):
    assert unpacked(Packer(str).text(text)) == text


@pytest.mark.parametrize(
    "message",
    [
        {"role": "user", "content": f"{'word ' * 60}{KEY} or jane@example.com"},
        {"role": "user", "password": "long " * 60},
        {"role": "user", "secret": "long " * 60, "bytes": 300},
        {"role": "user", "name": "password", "value": "long " * 60},
        {"role": "user", "name": f"{'word ' * 60}password", "value": "hunter2"},
        {"role": "user", "form": [[f"{'word ' * 60}password", "hunter2"]]},
        {"role": "tool", "content": json.dumps({"role": "x", "api_key": "long " * 60})},
        {"role": "user", "content": f"{'w' * 10_230} {KEY} {'word ' * 9000}"},
    ],
)
@pytest.mark.parametrize("wrap", [lambda it: [it], lambda it: {"secret": [it], "messages": [it]}])
def test_no_content_holds_what_redacting_the_whole_would_remove(message, wrap):
    text, redact = json.dumps(wrap(message)), redaction.current().text

    packed = Packer(redact).text(text)

    assert packed.redacted and json.loads(unpacked(packed)) == json.loads(redact(text))
    stored = "".join(packed.bodies.values())
    assert not any(secret in stored for secret in (KEY[:14], "jane@", "long long"))


def test_each_message_is_redacted_once_and_a_result_shares_its_messages_content():
    seen = []
    packer = Packer(lambda text: seen.append(text) or text)
    result = json.dumps({"rows": ["row"] * 100})
    history = [{"role": "user", "content": f"{number} " * 200} for number in range(20)]
    history.append({"role": "tool", "content": result})

    alone = packer.text(result)
    for length in range(1, len(history) + 1):
        last = packer.text(json.dumps(history[:length]))

    assert [sum(it["content"] in text for text in seen) for it in history] == [1] * 21
    assert ids_in(alone.text)[0] in last.bodies


def test_a_sender_cannot_write_a_reference():
    packer = Packer(str)
    private = packer.text("private " * 50)

    for text in (private.text, json.dumps([{"role": private.text * 20}])):
        forged = packer.text(text)
        assert "private" not in Expander(private.bodies | forged.bodies).text(forged.text)


def test_contents_that_multiply_are_refused():
    bodies = {f"{0:016x}": "x" * 1000}
    bodies |= {f"{level:016x}": f"{MARK}t{level - 1:016x}" * 1000 for level in (1, 2, 3)}

    with pytest.raises(BadInput, match="over 256 MiB"):
        Expander(bodies).text(f"{MARK}t{3:016x}")
