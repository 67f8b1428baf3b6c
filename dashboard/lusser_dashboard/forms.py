"""The markup of a decision's form. assets/decisions.js sends it, and decisions.py records it."""

from urllib.parse import quote, urlencode

from lusser_dashboard.decisions import MOST_NOTE
from lusser_dashboard.markup import Content, Html, el


def subject(page: str, **params: str | None) -> str:
    """For `data_subject`. A form is live while the address and all such marks agree with it."""
    return f"/{page}?{urlencode(params, quote_via=quote)}"


def form(about: str, sent: dict[str, str], *content: Content) -> Html:
    """`sent` is percent-encoded, because an id must come back exactly as it was drawn."""
    return el(
        "form.decision",
        content,
        data_subject=about,
        data_sent=urlencode(sent),
        data_keep=f"form {sent['type']} {quote(sent['id'])}",
    )


def field(name: str, hint: str, value: str | None = None, *, is_note: bool = True) -> Html:
    return el(
        "label.field",
        el(
            "input",
            name=name,
            value=value,
            placeholder=hint,
            aria_label=name.title(),
            autocomplete="off",
            maxlength=MOST_NOTE if is_note else None,
            data_key="N" if is_note else None,
        ),
        is_note and el("kbd", "N", aria_hidden="true"),
    )


def button(
    label: str, choice: str, style: str = "", *, key: str | None = None, refusal: str | None = None
) -> Html:
    """With a `refusal`, the button is disabled, and gives that as the reason when pressed."""
    return el(
        f"button.button.{style}",
        label,
        key and el("kbd", key, aria_hidden="true"),
        type="button",  # Enter in a field would press a submit button
        value=choice,
        title=refusal,
        aria_disabled="true",  # until decisions.js finds that the form has been seen
        data_key=key,
    )
