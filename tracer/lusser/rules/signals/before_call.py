"""The signals that are known before a call runs. A change is a call that is not read-only."""

from lusser.rules.signals.signal import CallSignal

BEFORE_CALL = (
    CallSignal(
        name="invented_identifier",
        sentence="A change used an identifier that the agent was never given.",
        applies=lambda call: not call.read_only and call.unknown_identifier,
        confidence=0.2,
    ),
    CallSignal(
        name="guessed_identifier",
        sentence="A look-up used an identifier that the agent was never given.",
        applies=lambda call: call.read_only and call.unknown_identifier,
        confidence=0.6,
        weak=True,
    ),
    CallSignal(
        name="unsourced_value",
        sentence="A change used a value that appears nowhere in what the agent was told.",
        applies=lambda call: not call.read_only and call.unknown_value,
        confidence=0.8,
        weak=True,
    ),
    CallSignal(
        name="acted_before_looking",
        sentence="The agent changed something before it looked anything up.",
        applies=lambda call: not call.read_only and not call.after_lookup,
        confidence=0.9,  # A user may well say all that a change needs.
    ),
    CallSignal(
        name="acted_on_nothing",
        sentence="The agent changed something right after a look-up found nothing.",
        applies=lambda call: not call.read_only and call.after_empty_lookup,
        confidence=0.6,
    ),
    CallSignal(
        name="repeated_change",
        sentence="The agent tried the same change twice.",
        applies=lambda call: not call.read_only and call.repeated,
        confidence=0.6,
    ),
    CallSignal(
        name="repeated_lookup",
        sentence="The agent repeated a look-up although nothing had changed.",
        applies=lambda call: call.read_only and call.repeated,
        confidence=0.9,
        weak=True,
    ),
)
