import base64
import json

import pytest

import lusser

PICTURE = b"\x89PNG\r\n\x1a\n" + bytes(range(256)) * 200
ENCODED = base64.b64encode(PICTURE).decode()
NOTE = "[51,208 bytes of binary data, not shown]"


def steps_of(*results, **options):
    left = list(results)

    @lusser.tool(**options)
    def photograph():
        """Take a picture of the parcel."""
        return left.pop(0)

    with lusser.Executor([photograph]).run("shop") as run:
        return [run.call("photograph") for _ in results]


@pytest.mark.parametrize(
    "result",
    [
        PICTURE,
        bytearray(PICTURE),
        f"data:image/png;base64,{ENCODED}",
        {"label": PICTURE},
        [{"type": "image", "data": ENCODED, "mimeType": "image/png"}],
        [{"type": "resource", "resource": {"blob": ENCODED, "mimeType": "image/png"}}],
        [{"type": "image", "base64": ENCODED}],
        [{"type": "image", "source": {"type": "base64", "data": ENCODED}}],
        [{"type": "image_url", "image_url": {"url": f"data:image/png;base64,{ENCODED}"}}],
        [{"type": "resource", "resource": {"uri": "file:///a", "blob": ENCODED}}],
        json.dumps({"type": "image", "data": ENCODED, "mimeType": "image/png"}),
        {"data": [{"b64_json": ENCODED}]},
        {"type": "input_audio", "input_audio": {"data": ENCODED, "format": "wav"}},
        {"screenshot": f"Taken:\n{ENCODED}"},
        ENCODED,
        f"See ![the parcel](data:image/png;base64,{ENCODED}).",
    ],
    ids=map(str, range(16)),
)
def test_the_model_gets_a_note_and_the_application_the_data(result):
    first, again = steps_of(result, result, irreversible=True, needs_approval=False)

    assert (first.value, again.replayed, ENCODED in json.dumps(again.value)) == (result, True, True)
    for step in (first, again):
        assert NOTE in step.observation
        assert len(step.observation) < 250


@pytest.mark.parametrize("width", [60, 64, 76])
def test_base64_in_lines_gets_one_note(width):
    lines = "\n".join(ENCODED[at : at + width] for at in range(0, len(ENCODED), width))

    plain, in_json = steps_of(lines, {"content": lines})

    assert (plain.observation, json.loads(in_json.observation)) == (NOTE, {"content": NOTE})


@pytest.mark.parametrize(
    "result",
    [
        {"mime_type": "text/csv", "data": "a,b\n" * 500},
        {"data": "ACGTacgt" * 2000, "as": "base64"},
        {"hex": PICTURE.hex()},
        {"orders": "\n".join(f"Order-{number}" for number in range(2000))},
        {"content": base64.b64encode("Grüße aus Köln? ".encode() * 900).decode()},
    ],
    ids=["a table", "genes", "hexadecimal", "a list", "encoded text"],
)
def test_text_stays_whole(result):
    assert json.loads(steps_of(result)[0].observation) == result


def test_different_pictures_of_one_size_are_no_loop():
    assert all(step.ok for step in steps_of(*(PICTURE + bytes([n]) for n in range(4))))
