"""Twenty tools on four desks, and two requests for each. They take no arguments: only the
choice is measured."""

import lusser

# Each desk's description, and those of its tools.
DESKS = {
    "orders_desk": (
        "Cancel, repeat, list, gift-wrap or hold orders.",
        {
            "cancel_order": "Cancel the current order.",
            "repeat_order": "Place the last order again.",
            "list_orders": "Show all past orders.",
            "gift_wrap": "Wrap the order as a present.",
            "hold_order": "Pause the order until further notice.",
        },
    ),
    "delivery_desk": (
        "Track, speed up, redirect or return parcels, and report lost ones.",
        {
            "track_parcel": "Say where the parcel is.",
            "upgrade_shipping": "Switch to faster shipping.",
            "change_address": "Deliver to another address.",
            "return_label": "Make a label to send goods back.",
            "report_lost": "Report a parcel as lost.",
        },
    ),
    "billing_desk": (
        "Refunds, invoices, payment cards, coupons and store credit.",
        {
            "refund_payment": "Pay the customer's money back.",
            "send_invoice": "Email a copy of the invoice.",
            "update_card": "Replace the saved payment card.",
            "apply_coupon": "Apply a discount code.",
            "check_credit": "Show the store credit balance.",
        },
    ),
    "account_desk": (
        "Passwords, email addresses, newsletters, personal data and closing accounts.",
        {
            "reset_password": "Send a password reset link.",
            "change_email": "Change the account's email address.",
            "unsubscribe": "Stop sending the newsletter.",
            "export_data": "Send a copy of personal data.",
            "close_account": "Delete the account for good.",
        },
    ),
}
# For each tool, a request in its own words and one in others.
_REQUESTS = {
    "cancel_order": ("Please cancel my order.", "I don't want it any more, stop the purchase."),
    "repeat_order": ("Repeat my last order.", "Send me the same as last time."),
    "list_orders": ("List my orders.", "What have I bought from you so far?"),
    "gift_wrap": (
        "Please gift wrap my order.",
        "It's for a birthday, can you put it in nice paper?",
    ),
    "hold_order": ("Put my order on hold.", "Wait with my purchase until I tell you."),
    "track_parcel": ("Track my parcel.", "Where is my package right now?"),
    "upgrade_shipping": ("Upgrade my shipping.", "Can it get here sooner?"),
    "change_address": ("Change my delivery address.", "I have moved, send it to my new flat."),
    "return_label": ("I need a return label.", "How do I post this back to you?"),
    "report_lost": ("Report my parcel as lost.", "It says delivered, but nothing came."),
    "refund_payment": ("Refund my payment.", "I want my money back."),
    "send_invoice": ("Send me the invoice.", "My accountant needs a receipt."),
    "update_card": ("Update my card.", "My Visa has expired and I have a new one."),
    "apply_coupon": ("Apply my coupon.", "I forgot to enter my promo code."),
    "check_credit": ("Check my store credit.", "How much is left on my balance?"),
    "reset_password": ("Reset my password.", "I can't log in."),
    "change_email": ("Change my email.", "Write to my work inbox from now on."),
    "unsubscribe": ("Unsubscribe me from the newsletter.", "No more marketing messages, please."),
    "export_data": ("Export my data.", "I want to see everything you store about me."),
    "close_account": ("Close my account.", "Remove my profile for ever."),
}


def requests() -> list[tuple[str, str, str]]:
    """Each with its desk and its tool."""
    return [
        (request, desk, name)
        for desk, (_, tools) in DESKS.items()
        for name in tools
        for request in _REQUESTS[name]
    ]


def tools(*desks: str) -> list[lusser.Tool]:
    return [
        lusser.Tool.from_schema(name, does, {"type": "object", "properties": {}}, lambda **_: "OK.")
        for desk in desks
        for name, does in DESKS[desk][1].items()
    ]
