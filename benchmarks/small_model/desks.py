"""Twenty tools on four desks, and two requests for each. They take no arguments: only the
choice is measured."""

import lusser

# desk: its description, and for each tool a description and the requests that call for it
DESKS = {
    "orders_desk": (
        "Cancel, repeat, list, gift-wrap or hold orders.",
        {
            "cancel_order": ("Cancel the current order.", "Please cancel my order.", "I don't want it any more, stop the purchase."),
            "repeat_order": ("Place the last order again.", "Repeat my last order.", "Send me the same as last time."),
            "list_orders": ("Show all past orders.", "List my orders.", "What have I bought from you so far?"),
            "gift_wrap": ("Wrap the order as a present.", "Please gift wrap my order.", "It's for a birthday, can you put it in nice paper?"),
            "hold_order": ("Pause the order until further notice.", "Put my order on hold.", "Wait with my purchase until I tell you."),
        },
    ),
    "delivery_desk": (
        "Track, speed up, redirect or return parcels, and report lost ones.",
        {
            "track_parcel": ("Say where the parcel is.", "Track my parcel.", "Where is my package right now?"),
            "upgrade_shipping": ("Switch to faster shipping.", "Upgrade my shipping.", "Can it get here sooner?"),
            "change_address": ("Deliver to another address.", "Change my delivery address.", "I have moved, send it to my new flat."),
            "return_label": ("Make a label to send goods back.", "I need a return label.", "How do I post this back to you?"),
            "report_lost": ("Report a parcel as lost.", "Report my parcel as lost.", "It says delivered, but nothing came."),
        },
    ),
    "billing_desk": (
        "Refunds, invoices, payment cards, coupons and store credit.",
        {
            "refund_payment": ("Pay the customer's money back.", "Refund my payment.", "I want my money back."),
            "send_invoice": ("Email a copy of the invoice.", "Send me the invoice.", "My accountant needs a receipt."),
            "update_card": ("Replace the saved payment card.", "Update my card.", "My Visa has expired and I have a new one."),
            "apply_coupon": ("Apply a discount code.", "Apply my coupon.", "I forgot to enter my promo code."),
            "check_credit": ("Show the store credit balance.", "Check my store credit.", "How much is left on my balance?"),
        },
    ),
    "account_desk": (
        "Passwords, email addresses, newsletters, personal data and closing accounts.",
        {
            "reset_password": ("Send a password reset link.", "Reset my password.", "I can't log in."),
            "change_email": ("Change the account's email address.", "Change my email.", "Write to my work inbox from now on."),
            "unsubscribe": ("Stop sending the newsletter.", "Unsubscribe me from the newsletter.", "No more marketing messages, please."),
            "export_data": ("Send a copy of personal data.", "Export my data.", "I want to see everything you store about me."),
            "close_account": ("Delete the account for good.", "Close my account.", "Remove my profile for ever."),
        },
    ),
}  # fmt: skip


def requests() -> list[tuple[str, str, str]]:
    """Each with its desk and its tool."""
    return [
        (request, desk, name)
        for desk, (_, tools) in DESKS.items()
        for name, (_, *asked) in tools.items()
        for request in asked
    ]


def tools(*desks: str) -> list[lusser.Tool]:
    return [
        lusser.Tool.from_schema(name, does, {"type": "object", "properties": {}}, lambda **_: "OK.")
        for desk in desks
        for name, (does, *_) in DESKS[desk][1].items()
    ]
