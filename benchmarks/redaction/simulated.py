"""Seeded, simulated text: fake secrets in the places where they leak, and text that holds none.

The secrets are built at run time, so that the repository holds nothing that a scanner reports.
"""

import base64
import json
import string
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from random import Random

ALPHANUMERIC = string.ascii_letters + string.digits
URL_SAFE = ALPHANUMERIC + "-_"
WORDS = (
    "swordfish letmein dragon monkey sunshine correct horse battery staple winter falcon qwerty"
    " changeme welcome admin postgres secret tiger maple orange"
).split()

# `@N` stands for the name, and `@S` for the secret.
NAMED = (
    *("@N=@S", "export @N=@S", 'export @N="@S"', "@N: @S", "db:\n  @N: @S\n  port: 5432"),
    *("[client]\n@N = @S\nhost = db", '@N = "@S"', "self.@N = '@S'", '@N: str = "@S"'),
    *('@N: str | None = "@S"', "const @N = `@S`;", '@N := "@S"', "connect(host='db', @N='@S')"),
    *('{"user": "bob", "@N": "@S"}', "{'@N': '@S', 'retries': 3}", '{"@N": "@S', "<@N>@S</@N>"),
    *("level=error msg=denied @N=@S ip=10.0.0.7", "login failed: user=bob, @N=@S, attempt=2"),
    *(
        "Settings(host=db, @N=@S)",
        "{host=db, @N=@S}",
        "Invalid @N: @S",
        "**@N:** @S",
        "rejected @N: @S for bob",
    ),
    *("Your @N: @S is not valid", "GET /v1/items?@N=@S&page=2 HTTP/1.1", "Server=db;@N=@S;Ssl=1"),
    *("deploy --@N @S --verbose", "deploy --@N=@S", "docker run -e @N=@S app", "  - @N=@S"),
    *("[('Host', 'a'), ('@N', '@S')]", '[{"name": "@N", "value": "@S"}]', "@N = SecretStr('@S')"),
    *("@N=Optional[@S]", "@N=[@S]", "'@N' => '@S',", 'os.environ["@N"] = "@S"'),
    *('@N = os.getenv("APP_SETTING", "@S")', 'if @N == "@S":', '@N = decrypt("@S")'),
)
PASSWORD_ONLY = (
    *("postgresql://app:@S@db.internal:5432/shop", "get(url, auth=('bob', '@S'))"),
    *('auth = HTTPBasicAuth(\n    "bob",\n    "@S",\n)', "credentials=Login(bob, @S)"),
    *("user: bob | @N: @S | Host: db", '{"@N": "@S", "bytes": 2048}', "config.@N = @S"),
)
TOKEN_ONLY = (
    *("Authorization: Bearer @S", 'curl -H "Authorization: Token @S" localhost'),
    *("Cookie: theme=dark; session=@S", "X-Api-Key: @S\r\nAccept: */*", "sent Bearer @S twice"),
    *("auth: ApiKey @S", "token = Token @S", "Cookie: ok; session=@S", "Cookie: ${x}; sid=@S"),
)
ANYWHERE = ("@S", "Incorrect value provided: @S.", "found\n@S\nin the file", "send('@S')", "x=@S&y")
CARD_ONLY = (
    *("Pay for the order with @S", "Card for this order: @S", '{"number": "@S", "exp": "04/31"}'),
    *("order 1182, Visa @S", '{"payment_id": "@S"}', "my number is @S"),
    *("Use this for the booking: @S", "Order @S exp 04/31 cvv 123", '{"confirmation": "@S"}'),
)
PASSWORD_NAMES = ("password", "DB_PASSWORD", "passwd", "smtp_pass", "clientSecret", "SECRET_KEY")
TOKEN_NAMES = ("token", "api_key", "GITHUB_TOKEN", "accessToken", "aws_secret_access_key", "auth")


@dataclass(frozen=True)
class Leak:
    kind: str
    text: str
    secret: str
    around: str

    def survives(self, redacted: str) -> bool:
        """Whether the secret, or any eight characters of it in a row, can still be read."""
        pieces = (self.secret[at : at + 8] for at in range(max(len(self.secret) - 7, 1)))
        return any(redacted.count(piece) > self.around.count(piece) for piece in pieces)


def leaks(seed: int, rounds: int) -> Iterator[Leak]:
    """Each kind of secret in each of its places, `rounds` times; a third of them inside JSON."""
    chance = Random(seed)
    for _ in range(rounds):
        for kinds, places, names in (
            (_passwords(chance), NAMED + PASSWORD_ONLY, PASSWORD_NAMES),
            (_tokens(chance), NAMED + TOKEN_ONLY, TOKEN_NAMES),
            (_shapes(chance), ANYWHERE, ("",)),
            ({"card": lambda: card(chance)}, ANYWHERE + CARD_ONLY, ("",)),
        ):
            for kind, make in kinds.items():
                for place in places:
                    secret = make()
                    around = place.replace("@N", chance.choice(names))
                    text = around.replace("@S", secret)
                    if chance.random() < 1 / 3 and "\n" not in secret:
                        text = json.dumps({"role": "tool", "content": text})
                    yield Leak(kind, text, secret, around)


def _random(chance: Random, alphabet: str, length: int) -> str:
    return "".join(chance.choices(alphabet, k=length))


def _passwords(chance: Random) -> dict[str, Callable[[], str]]:
    def phrase(joiner: str) -> str:
        return joiner.join(chance.sample(WORDS, 3))

    return {
        "a word": lambda: chance.choice(WORDS),
        "a word and digits": lambda: f"{chance.choice(WORDS).title()}{chance.randrange(2030)}!",
        "joined words": lambda: phrase(chance.choice("-_.")),
        "capitalised words": lambda: phrase(" ").title().replace(" ", ""),
        "digits": lambda: _random(chance, string.digits, 6),
        "generated password": lambda: _random(chance, ALPHANUMERIC + "!#$%^*()[]{}_+.-", 14),
    }


def _tokens(chance: Random) -> dict[str, Callable[[], str]]:
    return {
        "hex token": lambda: chance.randbytes(20).hex(),
        "base64 token": lambda: base64.b64encode(chance.randbytes(31)).decode(),
        "URL-safe token": lambda: _random(chance, URL_SAFE, 32),
        "letters only": lambda: _random(chance, string.ascii_letters, 24),
        "lower-case token": lambda: _random(chance, string.ascii_lowercase, 20),
        "prefixed token": lambda: "acme_live_" + _random(chance, string.ascii_lowercase, 14),
        "dotted token": lambda: "hvs." + _random(chance, ALPHANUMERIC, 24),
        "long token": lambda: base64.b64encode(chance.randbytes(1200)).decode(),
    }


def _shapes(chance: Random) -> dict[str, Callable[[], str]]:
    def encoded(**fields: object) -> str:
        return base64.urlsafe_b64encode(json.dumps(fields).encode()).decode().rstrip("=")

    def jwt() -> str:
        claims = encoded(sub=chance.randbytes(chance.choice([8, 800])).hex())
        return f"{encoded(alg='HS256')}.{claims}.{_random(chance, URL_SAFE, 43)}"

    def pem() -> str:
        body = base64.encodebytes(chance.randbytes(1200)).decode()
        return "-----BEGIN {0}-----\n{1}-----END {0}-----".format("PRIVATE KEY", body)

    prefixes = ("sk-proj-", "sk-ant-api03-", "sk_live_", "ghp_", "xoxb-", "hf_", "glpat-", "AIzaSy")
    return {
        "vendor's key": lambda: chance.choice(prefixes) + _random(chance, ALPHANUMERIC, 36),
        "AWS key id": lambda: "AKIA" + _random(chance, string.ascii_uppercase + "234567", 16),
        "JWT": jwt,
        "private key": pem,
        "e-mail address": lambda: "{}.{}@{}.example".format(*chance.sample(WORDS, 3)),
    }


def card(chance: Random) -> str:
    digits = chance.choice(["4", "51", "55", "2221", "6011"])
    digits += _random(chance, string.digits, 15 - len(digits))
    doubled = sum(sum(divmod(2 * int(digit), 10)) for digit in digits[::-2])
    digits += str(-(doubled + sum(map(int, digits[-2::-2]))) % 10)
    return chance.choice(["", " ", "-"]).join(digits[at : at + 4] for at in range(0, 16, 4))


ORDERS = (
    *("Order @S has shipped", "Your order number is @S.", "order #@S", "order_id=@S status=paid"),
    *('{"order_number": "@S"}', '{"orderNo": @S}', "GET /orders/@S", "Tracking number: @S"),
    *("Invoice no. @S is overdue", '{"order_ids": ["@S"]}'),
)


def order_numbers(seed: int, count: int, places: tuple[str, ...] = ORDERS) -> list[str]:
    chance = Random(seed)
    return [
        chance.choice(places).replace("@S", str(chance.randrange(10**15, 10**16)))
        for _ in range(count)
    ]


def messages(seed: int, count: int, with_address: bool) -> list[str]:
    """Tool results of 100 B to 15 kB, as JSON inside a message's JSON."""
    chance = Random(seed)

    def booking() -> dict[str, object]:
        return {
            "reservation_id": _random(chance, string.ascii_uppercase, 6),
            "created_at": f"2026-05-{chance.randrange(10, 29)}T09:14:00",
            "payment": {"source": "credit_card", "amount": chance.randrange(900)},
            "note": " ".join(
                chance.choices(["the", "passenger", "asked", "for", "a", "seat"], k=20)
            ),
        }

    def message() -> str:
        result: dict[str, object] = {"email": "mia.li@example.com"} if with_address else {}
        result["bookings"] = [booking() for _ in range(chance.choice([0, 1, 2, 4, 8, 55]))]
        part = {"type": "tool_call_response", "id": "call_1", "response": json.dumps(result)}
        return json.dumps({"role": "tool", "parts": [part]})

    return [message() for _ in range(count)]
