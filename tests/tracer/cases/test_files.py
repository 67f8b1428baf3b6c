import pytest
from hypothesis import given
from hypothesis import strategies as st

from lusser import LusserError
from lusser.cases.yaml_text import read_yaml, write_yaml
from lusser.trials import load_cases

CASE = "input: Grüße\neffects:\n- tool: refund\n  arguments: {order: A1}\n  result: paid\n"
TEXTS = st.text() | st.text("0123456789:-_.eEx+ \n#~=<") | st.sampled_from(["no", "null", "True"])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | TEXTS,
    lambda inner: st.lists(inner) | st.dictionaries(TEXTS, inner),
    max_leaves=6,
)


@given(VALUES, VALUES)
def test_what_is_written_key_by_key_reads_back_the_same(first, second):
    text = write_yaml({"a": first}) + "# A comment.\n" + write_yaml({"b": second})

    assert read_yaml(text.encode()) == {"a": first, "b": second}
    assert text.replace("\n", "").isprintable()


def test_values_that_a_person_types_stay_as_typed():
    typed = b"[no, on, 0123, 9:30, 2026-01-31, 1_000, 12, -1.5, true, null, {7: x}]"

    assert read_yaml(typed) == [
        *("no", "on", "0123", "9:30", "2026-01-31", "1_000"),
        *(12, -1.5, True, None, {"7": "x"}),
    ]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_file_reads_alike_however_an_editor_saved_it(tmp_path, encoding, newline):
    (tmp_path / "a.yaml").write_text(CASE + "calls:\n", encoding, newline=newline)

    [case] = load_cases(tmp_path / "a.yaml")

    assert (case.name, case.input) == ("a", "Grüße")


def test_a_folder_gives_its_cases_in_order_and_an_empty_one_is_an_error(tmp_path):
    with pytest.raises(LusserError, match="no case"):
        load_cases(tmp_path)
    (tmp_path / "refunds").mkdir()
    for name in ("b.yml", "refunds/a.YAML", "a.yaml", "._a.yaml", "notes.md"):
        (tmp_path / name).write_text(CASE, "utf-8")

    assert [*map(str, load_cases(tmp_path))] == ["a", "b", "refunds/a"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "told"),
    [
        (b"", "needs the keys input and effects"),
        (b"input: x", "This key is needed (effects)"),
        (b"input: x\nefects: []", "no such key (efects)"),
        (b"input: x\neffects: [{tool: a, args: 1}]", "no such key (effects, entry 1, args)"),
        (b"input: x\neffects: []\neffects: []", "Line 3: effects is there twice"),
        (b"input: x\n\teffects: []", "Line 2"),
        (b"input: Gr\xfc\xdfe\neffects: []", "not text in UTF-8"),
        (b"input: !!python/name:os.getcwd\neffects: []", "Line 1"),
        (b"input: x\neffects: [{tool: a, error: b}]", "List a failed call under calls"),
        (b"input: x\neffects: []\ncalls: [{tool: a, error: b, result: c}]", "not both"),
        (b"input: x\neffects: []\nhistory: [hello]", "user, assistant or tool"),
        (b"input: " + b"[" * 2000, "nested too deeply"),
        (b"format: 2", "newer Lusser"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_case_is_named_with_its_fault(tmp_path, text, told):
    (tmp_path / "a.yaml").write_bytes(text)

    with pytest.raises(LusserError, match=r"a\.yaml") as raised:
        load_cases(tmp_path)

    assert told in str(raised.value)
