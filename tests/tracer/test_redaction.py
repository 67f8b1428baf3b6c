import dataclasses
import gzip
import json
import random
import re
import sys
import uuid
from collections import namedtuple
from datetime import date
from decimal import Decimal
from enum import Enum

import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

from lusser import redaction
from lusser.redaction import MARK, Redactor, names, prefilter
from lusser.redaction.patterns import SHAPES
from lusser.redaction.values import CUT

redactor = Redactor()
KEY = "sk-" + "proj-a1B2c3D4e5F6g7H8i9J0"
JWT = "eyJhbGciOiJIUzI1NiJ9." + "eyJzdWIiOiIxIn0.c2lnbmF0dXJl"
PEM = "-----BEGIN RSA " + "PRIVATE KEY-----\nMIIEow+/AB\nQ2xk==\n-----END RSA PRIVATE KEY-----"

# `<>` stands where the secret was.
SECRETS = [
    ("login failed: password=<> for bob", "hunter2"),
    ("DB_PASSWORD = <>", "hun&ter,2;x)y"),
    ("password: <>\nuser: bob", "hunter2"),
    ("bad token: password: <>", "hunter2"),
    ("GET /v1?api_key=<>&page=2", "abc123"),
    ("Server=db;Pwd=<>;Database=shop", "hunter2"),
    ("connect(user='bob', password='<>')", "correct horse"),
    ("{'clientSecret': '<>', 'n': 1}", "it\\'s"),
    ("{'x-api-key': b'<>'}", "abc"),
    ("Login(password=<>, n=1)", "Secret('a)b')"),
    ('os.environ["GITHUB_TOKEN"] = "<>"', "abc"),
    ('password: str = "<>"', "abc"),
    ('Error 400: {"password": "<>", "n": 1}', 'a\\"b'),
    ('cut short: {\\"password\\": \\"<>', "hunter2"),
    ("{:passwordConfirmation => '<>'}", "hunter2"),
    ("login --password <> --verbose", "hunter2"),
    ("<user>bob</user><password><></password>", "hunter 2"),
    ("[('Host', 'a'), ('X-Api-Key', '<>')]", "abc123"),
    ('[{"name": "DB_PASSWORD", "value": "<>"}]', "hunter2"),
    ("{'name': 'DB_PASSWORD', 'value': '<>'}", "hunter2"),
    ('[["Host", "a"], ["X-Api-Key", "<>"]]', "abc123"),
    ("cut short\\npin=<>", "1234"),
    ("Your API key: <> is wrong", "abc123"),
    ("ssn\t=<>", "123"),
    ("Authorization: <>\nHost: a", "Basic dXNlcjpwYXNz"),
    ("Cookie: <>\nHost: a", "a=1; session=abc"),
    ("sent Bearer <> twice", "abc.def-123"),
    ("postgresql://app:<>@db.example.com:5432/shop", "p@ss:w0rd"),
    ("redis://:<>@cache", "ab/cd"),
    ("rejected <>.", KEY),
    ("rejected\n<>", "ghp_" + "a1" * 18),
    ("’<>’", "AKIA" + "IOSFODNN7EXAMPLE"),
    ("https://maps.example/?key=<>", "AIza" + "Sy1" * 12),
    ("got <>", JWT),
    ("key:\n<>\nend", PEM),
    ("private_key: <>", PEM),
    ("<>", PEM[:45]),
    ("write to <>.", "jane.doe+x@mail.example.co.uk"),
    ("to:\n<>", "josé@example.com"),
    ("?to=<>&n=1", "jane%40example.com"),
    ("请联系<>谢谢", "li@example.cn"),
    ("paid with <>.", "4111 1111 1111 1111"),
    ("paid with <> 123", "4111 1111 1111 1111"),
    ("order 2024 <>", "4111 1111 1111 1111"),
    ("card <>", "5555-5555-5555-4444"),
    ("amex <>", "3782 822463 10005"),
    ("<>", "4242424242424242"),
    ("the card for my order: <>", "4242424242424242"),
    ('token: str | None = "<>"', "abc"),
    ("token = <>", 'os.getenv("APP_TOKEN", "fallback")'),
    ("[db]\npassword = <>", "password"),
    ("Login(user=bob, password=<>)", "swordfish"),
    ("connect(api_key=<>)", "my_secret_key"),
    ("TRIGGER_TOKEN=<>", "6d056f63e50fe6f8c5f8f4aa10edb7"),
    ("DB_PASSWORD=<>", "$uperman"),
    ("https://<>/org/repo.git", "a1b2c3d4@github.com"),
    ('{"password": "<>"}', "str"),
    ('{"password, ": "<>"}', "hunter2"),
    ("**Password:** <>", "hunter2"),
    ("api_key: <>", "ApiKey abc123"),
    ("token = <>", "Token kqzmwpxhrtbvnd"),
    ("Cookie: <>", "ok; session=abc"),
    ("Cookie: <>", "${x}; sid=abc"),
    ('{"password": "<>", "bytes": [1]}', "hunter2"),
    ('{"token": "<>", "bytes": 20}', "abc123"),
    ("    api_key = <>", "acme_key_oqazuwexirtabund"),
    ("encryption_key = <>", "correct_horse_battery_staple"),
    ("[api]\ntoken = <>", "shared_webhook_token"),
    ("credentials = <>", "admin.swordfish"),
    ("config.password = <>", "swordfish"),
    ("Hi, password = <>", "swordfish"),
    ("password=<>", "this.is.my.password"),
    ("password: <>", "self.destruct"),
    ("password: <>", "your-dog-rex"),
    ("password: <>, role: string", "Admin"),
    ("user: bob | password: <> | Host: db", "Sunshine"),
    ("passphrase: <>\nuser: bob", "the quick brown fox jumps"),
    ("Your token: <> expires in one hour", "Falcon"),
    ("input_token=<>", "qwhzkrmvbnx"),
    ("api_key: <>", "NigxhEmxNmAyNwJWTHwsCvbn"),
    ("    token = <>", 'jwt.encode(claims, "swordfish")'),
    ("START_TOKEN=<>", "1234"),
    ('--api-key "<>"', "acme-secret-key"),
    ("[('api_key', '<>')]", "acme-secret-key"),
    ('API_KEY = "<>"', "ACME_PROD_SECRET"),
    ("<>:~hunter2", "john@example.com"),
    ("Use this for the booking: <>", "4111111111111111"),
    ("Order <> exp 04/31", "4111111111111111"),
    ("account id: <>", "4111111111111111"),
]
CLEAN = [
    '{"auth_types": ["basic"], "max_tokens": 100, "next_page_token": "abc", "author": "Al"}',
    '{ "password" : null,\n "has_password": true, "price": 1.50, "note": "caf\\u00e9\\/" }',
    "password_policy=strict token_count=5 spin=up password=None",
    "the bearer certificate, Basic Economy, task-1234567890123456, sk-learn",
    "https://example.com:8080/a?b=c lodash@4.17.21 icon@2x.png @decorator",
    "call_4111111111111111 0.4111111111111111 4111111111111112 1766650000000 a4111111111111111f",
    "41111111-1111-1111-8111-111111111111 2026-12-25T08:00:00.123456Z 20261225080000",
    '{"span_id": "4111111111111111", "payment_id": "credit_card_4421486"}',
    '{"credit_card_4421486": {"brand": "visa"}, "note": "On the credit card: $128"}',
    '{"required": ["password", "name"]}',
    "npm_config_registry_for_this_whole_project_here",
    "TRIGGER_TOKEN=bluefox  # the caption word for training",
    "per_layer_token_embd.weight=CPU MAX_TOKENS=4096",
    "unk_token='<unk>', sep_token='[SEP]'",
    "SyntaxError: Unexpected token: '}' at line 4",
    "Time per token: 31 ms",
    "Invalid token: expired at noon",
    "Invalid password: must be at least 8 characters",
    "Access denied for user 'app' (using password: YES)",
    "cat: /etc/passwd: Permission denied",
    "token = lexer.next()\ntoken = get_token()\nself.password = password",
    "def check(token: str, password: Optional[str] = None) -> bool:",
    'api_key = os.environ["OPENAI_API_KEY"]\npassword = input("Password: ")',
    "const token = await fetchToken(user);\nconst apiKey = process.env.API_KEY;",
    'headers = {"Authorization": f"Bearer {token}", "api-key": self.api_key}',
    "connect(user=user, password=password)",
    "    api_key: The key that requests are signed with.",
    "password: ${DB_PASSWORD}\ntoken: ${{ secrets.GITHUB_TOKEN }}\nAPI_KEY=<your-api-key>",
    "postgresql://app:${DB_PASSWORD}@db/shop PWD=/home/app",
    "git clone git@github.com:org/repo.git && scp a deploy@example.com:/srv",
    'Order #4111111111111111, {"tracking_number": "4111111111111111"}',
    '{"order_number": 4111111111111111}',
    '{"properties": {"password": {"type": "string", "title": "Password"}}}',
    '[{"token": "Hello", "logprob": -0.1}, {"token": "a", "bytes": [97]}]',
    'fields = {"password": "string?", "cookies": {"type": "array", "items": "Cookie"}}',
    "    token = Keyword.Type",
    "auth_secret : str, optional",
    "host, access_key, secret_key = s3_connection",
    'password = urllib.parse.unquote(password, errors="strict")',
    "password = models.CharField(max_length=128)\nclient_secret = Reader().loads(infile)",
    "return {'authorization': 'Bearer ' + self.token}",
    "<label>Password:</label> s3://{}:{}@host password: ${DB_PASSWORD:-}",
    "passphrase: The passphrase that unlocks the file.",
]


def nest(text, depth):
    for level in range(depth):
        text = json.dumps({"content": text}, ensure_ascii=level % 2 == 0)
    return text


@pytest.mark.parametrize("depth", range(4))
@pytest.mark.parametrize(("template", "secret"), SECRETS)
def test_a_secret_goes_and_nothing_else_does(template, secret, depth):
    redacted = redactor.text(nest(template.replace("<>", secret), depth))
    assert redactor.text(redacted) == redacted

    for _ in range(depth):
        redacted = json.loads(redacted)["content"]
    assert redacted == template.replace("<>", MARK)


@pytest.mark.parametrize("depth", range(3))
@pytest.mark.parametrize("text", CLEAN)
def test_clean_text_is_kept_byte_for_byte(text, depth):
    assert redactor.text(nest(text, depth)) == nest(text, depth)


@pytest.mark.parametrize("depth", range(3))
def test_json_inside_prose_stays_json(depth):
    inner = {"pin": 1234, "secret": {"a": ["}"]}, "password": 'a"\\', "to": f"\na@b.co\t{KEY}"}
    text = redactor.text("Error: " + nest(json.dumps(inner), depth)).removeprefix("Error: ")

    for _ in range(depth):
        text = json.loads(text)["content"]
    assert json.loads(text) == {**dict.fromkeys(inner, MARK), "to": f"\n{MARK}\t{MARK}"}


def test_json_keeps_its_layout_around_a_secret():
    text = '{ "p\\u0061ssword" : {"a": [1]},\n"n": 1.50, "card": 4111111111111111 }'
    assert redactor.text(text) == (
        '{ "p\\u0061ssword" : "[REDACTED]",\n"n": 1.50, "card": "[REDACTED]" }'
    )


def test_addresses_as_keys_stay_apart():
    assert redactor.value({"a@x.com": 1, "b@x.com": 2}) == {f"{MARK}#1": 1, f"{MARK}#2": 2}


@pytest.mark.parametrize(
    "name",
    ["http.request.header.authorization", "http.response.header.set-cookie", "OPENAI_API_KEY"],
)
@pytest.mark.parametrize("value", ["x", 7, ["x"], {"a": "x"}])
def test_an_attribute_goes_by_its_name(name, value):
    assert redactor.field(name, value) == MARK


@pytest.mark.parametrize(
    "name",
    [
        *("gen_ai.usage.input_tokens", "llm.token_count.prompt", "max_tokens", "auth_types"),
        *("session.id", "lusser.call.fingerprint", "gen_ai.server.time_to_first_token"),
        *("gen_ai.token.type", "idempotency_key", "ai.usage.tokens", "passenger", "key"),
    ],
)
@pytest.mark.parametrize("value", ["x", 7, 0.5, True, ["x"], {"a": "x"}])
def test_an_innocent_attribute_stays(name, value):
    assert redactor.field(name, value) == value


def test_an_attribute_goes_by_its_content():
    assert redactor.field("to", ["a@b.co", 1]) == [MARK, 1]
    assert redactor.field("number", 4111111111111111) == MARK
    assert redactor.field("card.id", "4111111111111111") == MARK
    assert redactor.field("span.id", "4111111111111111") == "4111111111111111"


def test_a_short_number_goes_if_it_is_hidden_or_matches_a_users_pattern():
    assert redactor.hiding({"pin": 4821}).field("count", 4821) == MARK
    assert Redactor([re.compile(r"\d{4}")]).field("count", 4821) == MARK


def test_random_ids_are_left_alone():
    chance = random.Random(1)
    for _ in range(5000):
        ids = f"{uuid.UUID(int=chance.getrandbits(128))} {chance.randbytes(16).hex()}"
        text = f"{ids} {chance.random()} {chance.randrange(15 * 10**17, 19 * 10**17)}"
        assert redactor.text(text) == text


def test_any_object_becomes_json():
    class User(pydantic.BaseModel):
        email: str
        code: pydantic.SecretStr
        hint: str = pydantic.Field(repr=False)

    @dataclasses.dataclass
    class Login:
        user: User
        password: str

    class Broken:
        def __repr__(self):
            raise RuntimeError(KEY)

    cycle = []
    cycle.append(cycle)
    numbers = iter([1])
    value = redactor.value(
        [
            Login(User(email="a@b.co", code="x", hint="x"), "x"),
            namedtuple("Pair", "name token")("a", "b"),
            {1: b"pin=1", (1, 2): b"\xff"},
            (float("nan"), Decimal("1.5"), date(2026, 1, 2), Enum("E", "A").A, {2, 1}, 10**5000),
            [cycle, Broken(), "\ud800"],
            numbers,
        ]
    )

    assert value[:5] == [
        {
            "user": {"email": MARK, "code": "SecretStr('**********')", "hint": MARK},
            "password": MARK,
        },
        {"name": "a", "token": MARK},
        {"1": f"pin={MARK}", "[1, 2]": "<1 bytes>"},
        ["NaN", "1.5", "2026-01-02", 1, [1, 2], "<int of 16610 bits>"],
        [["<cycle>"], "<Broken>", "\ufffd"],
    ]
    assert list(numbers) == [1]


def test_deep_and_exploding_structures_are_cut():
    deep, wide = [KEY], [KEY]
    for _ in range(sys.getrecursionlimit() * 2):
        deep = [deep]
    for _ in range(50):
        wide = [wide, wide]

    assert CUT in json.dumps(redactor.value(deep), ensure_ascii=False)
    assert CUT in redactor.json(wide, 2000)
    assert KEY not in redactor.text("[" * 100_000 + json.dumps(KEY) + "]" * 100_000)


@pytest.mark.slow
def test_a_huge_argument_is_redacted_then_cut_and_its_neighbours_kept():
    text = redactor.json({"file": f"{KEY} " + "word " * 4_000_000, "order_id": "A-1"}, 500)

    assert 490 <= len(text) <= 500
    assert json.loads(text)["order_id"] == "A-1"
    assert re.fullmatch(rf"\[REDACTED\] word [word ]+{re.escape(CUT)}", json.loads(text)["file"])


def test_a_cut_never_shows_the_start_of_a_secret():
    for limit in range(80):
        preview = redactor.preview("x " * 10 + "jane.doe@example.com" + " y" * 40, limit)
        assert "ja" not in preview
        assert len(preview) <= limit


def test_sensitive_values_go_from_the_whole_call():
    arguments = {"dob": "1 May '90", "login": {"password": "hunter2"}, "code": 42, "city": "Oslo"}
    sensitive = ("dob", "code")
    for_call = redactor.hiding(arguments, sensitive)

    assert redactor.value(arguments, sensitive) == {
        "dob": MARK,
        "login": {"password": MARK},
        "code": MARK,
        "city": "Oslo",
    }
    assert for_call.text("Oslo: hunter2 is wrong for 1 May '90, 1+May+%2790, 42, 1420") == (
        f"Oslo: {MARK} is wrong for {MARK}, {MARK}, {MARK}, 1420"
    )
    assert for_call.value({"echo": 42, "n": 7}) == {"echo": MARK, "n": 7}
    assert redactor.text("hunter2") == "hunter2"


def test_identifiers_stay_distinct():
    first, second = redactor.identifier("a@x.com"), redactor.identifier("b@x.com")

    assert first != second
    assert "x.com" not in first
    assert redactor.identifier(first) == redactor.text(first) == first
    assert redactor.identifier("case-17") == "case-17"


def test_an_approver_sees_addresses_but_no_secret():
    arguments = {"to": "a@b.co", "note": KEY}
    assert redactor.secrets_only().value(arguments) == {"to": "a@b.co", "note": MARK}


@pytest.mark.parametrize(
    ("pattern", "text", "expected"),
    [
        (r"[A-Z]{6}", "ABCDEF a@b.co", f"{MARK} {MARK}"),
        (r"^\d{5}$", '{"zip": "12345"}', f'{{"zip": "{MARK}"}}'),
        (r"badge (?P<secret>\d+)", "badge 17", f"badge {MARK}"),
        (r"é\d", '["\\u00e91"]', f'["{MARK}"]'),
        (r"z*", "abc", "abc"),
    ],
)
def test_a_users_pattern(pattern, text, expected):
    custom = Redactor([re.compile(pattern)])
    assert custom.text(text) == custom.text(expected) == expected


PIECES = sorted(
    {
        *(piece for case in SECRETS for piece in (case[1], *case[0].split("<>"))),
        *(hint for shape in SHAPES for hint in shape.hints),
        *(*names.ENDINGS, *names.LAST_WORDS, "Value", "_hash", "apiKey", "x", "1", "a1" * 16, MARK),
        *"\"'\\{}[](),:=_-. \n\t\b/&<>é\ud800",
    }
)
fragments = st.lists(st.sampled_from(PIECES), max_size=6).map("".join)
documents = st.recursive(
    fragments | st.integers() | st.none(),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(fragments, inner, max_size=3)
        | inner.map(json.dumps)
        | inner.map(repr)
    ),
    max_leaves=5,
)


def parsed(value):
    """JSON at every depth as objects, since a character may or may not be escaped."""
    if isinstance(value, list | tuple):
        return [parsed(item) for item in value]
    try:
        return parsed(json.loads(value, object_pairs_hook=list))
    except (TypeError, ValueError):
        return value


@settings(max_examples=400)
@given(documents)
def test_the_quick_path_agrees_with_the_plain_one(document):
    text = document if isinstance(document, str) else json.dumps(document)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(prefilter, "may_hold_secret", lambda _: True)
        patch.setattr(prefilter, "may_hold", lambda *_: True)
        patch.setattr(prefilter, "name_positions", lambda text: range(len(text)))
        plain = Redactor().text(text)

    assert parsed(redactor.text(text)) == parsed(plain)


@settings(max_examples=300)
@given(documents, st.integers(20, 200))
def test_output_is_valid_bounded_and_stable(document, limit):
    text = redactor.text(json.dumps(document))
    cut = redactor.json(document, limit)

    assert redactor.text(text) == text
    assert json.loads(text.encode()) == redactor.value(document)
    assert len(cut) <= limit
    assert json.loads(cut.encode()) == json.loads(text) or CUT in cut


@pytest.mark.slow
@pytest.mark.parametrize(
    "unit",
    [
        *("a", "a@", "a.", "\\", '\\"', ":", "0", "4111 ", "eyJ-", "sk-", "://a:", "Bearer ", " "),
        *("token=", "token: ", "token=[", "token='\\", "token=)", "token=a,", "key_0", PEM[:31]),
        *("\\n", "%20", "--token ", "<token>", "('token', ", "a-", 'cookie:="'),
        *("token=f(", "token: A | ", "a@b.co ", "1,", "token=f('a'", "order 4111111111111111 "),
    ],
)
def test_hostile_text_does_not_hang(unit):
    """Quadratic work on 300,000 characters would outlast the test's timeout many times over."""
    hints = " ".join(hint for shape in SHAPES for hint in shape.hints)
    text = f"pin=1 {hints} {'0' * 13} {unit * (300_000 // len(unit))}"
    assert redactor.text(text).startswith(f"pin={MARK}")


def strings_in(message):
    for _, value in message.ListFields():
        single = isinstance(value, str | bytes | int | float) or hasattr(value, "ListFields")
        for item in [value] if single else value:
            if isinstance(item, str):
                yield item
            elif hasattr(item, "ListFields"):
                yield from strings_in(item)


def test_real_frameworks_lose_their_secrets_and_nothing_else(shared_data):
    texts = {path.read_text() for path in shared_data.glob("frameworks/*/0*.json")}
    for path in shared_data.glob("frameworks/*/*.pb"):
        texts.update(strings_in(TracesData.FromString(path.read_bytes())))
    planted = re.compile(r"sk-test-FAKE0+|jane\.doe@example\.com")

    assert sum(bool(planted.search(text)) for text in texts) > 20
    for text in texts:
        redacted = redaction.current().text(text)
        assert not re.search(r"FAKE|jane\.doe", redacted)
        assert planted.search(text) or redacted == text


def test_real_arguments_come_through_unchanged(shared_data):
    runs = json.loads(
        gzip.decompress((shared_data / "runs/tau-bench/gpt-4o-airline.json.gz").read_bytes())
    )
    calls = [
        call["function"]["arguments"]
        for run in runs
        for message in run["traj"]
        for call in message.get("tool_calls") or ()
    ]

    assert len(calls) == 1164
    for text in calls:
        assert redactor.text(text) == text
        assert redactor.value(json.loads(text)) == json.loads(text)
