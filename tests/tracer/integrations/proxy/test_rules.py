import pytest

from lusser.errors import UsageError
from lusser.tools import Options
from tests.tracer.integrations.proxy.harness import rules_of

types = pytest.importorskip("mcp_types")

from lusser.integrations.mcp_proxy.rules_template import rules_text  # noqa: E402


@pytest.mark.parametrize(
    ("text", "told"),
    [
        ("[tools.pay]\nirreversable = true", "Did you mean 'irreversible'"),
        ("[tool.pay]\nirreversible = true", "Did you mean 'tools'"),
        ("[budget]\nmax_call = 3", "Did you mean 'max_calls'"),
        ('[tools.pay]\nirreversible = "false"', "Give true or false"),
        ("[tools.pay]\ntimeout = true", "Give a number"),
        ("[tools.pay]\ntimeout = -1", "0 or more"),
        ("[tools.pay]\nsensitive = [1]", "list of names"),
        ("[tools.pay]\nidempotency_key = []", "Name an argument"),
        ('[tools.pay]\nneeds_approval = false\napprover_role = "boss"', "never needs approval"),
        ('[tools.pay]\ndeny = ["pay"]', "top of the file"),
        ("[tools]\npay = true", r"\[tools.pay\]"),
        ("[budget]\nmax_tokens = 9", "does not see the model"),
        ("idle_timeout = 0", "above 0"),
        ("[tools.pay]\nirreversible = True", "not valid TOML.*line 2"),
    ],
)
def test_a_rule_that_is_not_understood_is_an_error(text, told):
    with pytest.raises(UsageError, match=f"rules.toml.*{told}"):
        rules_of(text)


@pytest.mark.parametrize("option", Options.__annotations__)
def test_every_option_of_a_tool_is_taken_or_explained(option):
    with pytest.raises(UsageError, match=r"Give|cannot apply|unknown rule 'last'") as raised:
        rules_of(f"[tools.pay]\n{option} = {{}}\nlast = 1")

    assert f"unknown rule {option!r}" not in str(raised.value)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_file_reads_the_same_however_it_was_saved(encoding):
    rules = rules_of("# Zoë's\r\n[tools.pay]\r\nirreversible = true\r\n", encoding)

    assert rules.tools == {"pay": {"irreversible": True}}


def test_a_written_file_reads_back_and_a_servers_text_stays_a_comment():
    odd = 'a.b "é"\n\x7f'
    hostile = {"description": "x\n[tools.y]\r\x00", "inputSchema": {"properties": {"\nz = 1": {}}}}
    tools = [
        {"name": "pay", "annotations": {"readOnlyHint": False}, **hostile},
        {"name": odd, "annotations": {"readOnlyHint": True}, **hostile},
        {"name": "vague", "inputSchema": {}},
    ]

    text = rules_text([*map(types.Tool.model_validate, tools)])

    assert rules_of(text).tools == {
        "pay": {"read_only": False, "irreversible": True},
        odd: {"read_only": True, "safe_to_retry": True},
        "vague": {},
    }
    assert "does not say whether this tool writes" in text
