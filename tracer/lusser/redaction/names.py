"""What a name says about its value: that it is a secret, or only an id."""

import re
from functools import lru_cache

# A name is judged by how it ends: `db_password` holds a secret, `password_policy` does not.
# An underscore here stands for any break between words, or none.
_KEYS = "api access secret private signing encryption master license subscription account auth app"
_PLURAL = ("password", "secret", "cookie", "credential", *(f"{k}_key" for k in _KEYS.split()))
ENDINGS = (
    *(word + plural for word in _PLURAL for plural in ("", "s")),
    *("passwd", "pass_phrase", "pass_code", "authorization", "amz_signature", "token"),
    *("card_number", "credit_card", "security_code", "social_security_number"),
    *(f"{kind}_tokens" for kind in ("access", "api", "auth", "refresh")),
    *(f"{kind}_pass" for kind in ("db", "user", "smtp", "admin", "root")),
)
LAST_WORDS = ("pwd", "auth", "pin", "otp", "cvv", "cvc", "ssn", "jwt", "sig")  # not "spin"
SUFFIXES = ("value", "hash", "confirm", "confirmation", "header", "string")

_SECRET = re.compile(
    "(?:{}|(?<![a-z])(?:{}))(?:_(?:{}))?$".format(
        *map("|".join, (ENDINGS, LAST_WORDS, SUFFIXES))
    ).replace("_", "_?")
)
# A language model's tokens, and a list's place markers.
_OTHER_TOKEN = re.compile(
    r"(?:^|_)(?:page|pagination|next|continuation|first|last|per|output|max|stop|eos|bos|pad)"
    r"_?token$"
)
# These are tokens of a model or a parser as a rule, but a `TRIGGER_TOKEN` can be a credential.
_TEXT_TOKEN = re.compile(
    r"(?:^|_)(?:unk|sep|cls|mask|eot|eof|special|trigger|start|end|type|image|input|prev|previous"
    r"|per|ms|next|first|last|unexpected|illegal|unrecognized|near|at)_token$"
)
_PASSWORD = re.compile(r"pass|pwd|pin|otp|cv[vc]|ssn|card|security|secrets?(?:_?key)?$")
_UNPRINTABLE = re.compile(r"[^ -~]")
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_RECORDS = (
    "order|invoice|tracking|shipment|parcel|ticket|booking|reservation|confirmation|receipt"
    "|serial|sku|barcode|imei"
)
_ID = re.compile(
    rf"(?:^|_)(?:ids?|uuid|fingerprint|nano|timestamp"
    rf"|(?:{_RECORDS}|reference|transaction|case|item)_?(?:ids?|numbers?|num|no|nr|ref|code))$"
)
_RECORD = re.compile(rf"(?:^|_)(?:{_RECORDS})s?$")
_CARD = re.compile(
    r"card|pay|visa|amex|credit|debit|charg|expir|(?:^|_)(?:cc|pan|exp|cv[vc]|bill)(?:_|$)"
)
_LONGEST = 64


def is_secret(name: str) -> bool:
    return _is_secret(name[-_LONGEST:])


def is_password(name: str) -> bool:
    """Whether a person may have chosen this secret, so that it can look like any word."""
    return bool(_PASSWORD.search(words(name)))


def is_passphrase(name: str) -> bool:
    return name.lower().endswith("phrase")


def is_text_token(name: str) -> bool:
    """Whether the name, which may be the end of a sentence, speaks of a piece of text."""
    return bool(_TEXT_TOKEN.search(words(name)))


def is_id(name: str) -> bool:
    """Whether a number under this name is an id, even if it happens to pass for a card."""
    spelled = words(name)
    return bool(_ID.search(spelled)) and not _CARD.search(spelled)


def is_record(name: str) -> bool:
    """Whether the name ends with a thing that has a number, such as an order."""
    return bool(_RECORD.search(words(name)))


def speaks_of_card(text: str) -> bool:
    return bool(_CARD.search("_".join(_WORD.findall(text)).lower()))


def words(name: str) -> str:
    """The last words of a name in any style, as `lower_case`."""
    return "_".join(_WORD.findall(name[-_LONGEST:])).lower()


@lru_cache(maxsize=4096)
def _is_secret(name: str) -> bool:
    if name[-3:].isdigit():  # `credit_card_4421486` is the id of a record
        return False
    spelled = words(_UNPRINTABLE.split(name)[-1])
    return bool(_SECRET.search(spelled)) and not _OTHER_TOKEN.search(spelled)
