"""The log-odds of failure that each feature adds before there is any verdict.

`python -m benchmarks.risk FOLDER --fit` fits them on public runs of four domains.
"""

WEIGHTS = {
    "invented_identifier": 0.32,
    "guessed_identifier": 0.81,
    "unsourced_value": 0.56,
    "acted_before_looking": 0.27,
    "acted_on_nothing": 0.4,
    "repeated_change": 1.14,
    "repeated_lookup": 0.15,
    "change_never_made": 0.4,
    "ended_on_error": 1.17,
    "no_calls": 1.48,
    "gave_up": 0.5,
    "unbacked_claim": 0.31,
    "unkept_promise": 0.27,
    "invented_in_answer": 0.21,
    "steps": 0.71,
    "other_effects": 1.91,
    "other_changes": 0.27,
    "missing_changes": 0.22,
    "missing_tools": 0.63,
    "other_ending": 1.4,
    "peers_failed_kind": 0.0,
    "effects_failed_kind": 1.1,
    "unlike_good_kind": 0.18,
    "changes_failed_kind": 0.11,
    "peers_failed_same": 0.13,
    "effects_failed_same": 1.35,
    "unlike_good_same": 0.44,
    "changes_failed_same": 0.14,
    "intercept": -1.23,
}
