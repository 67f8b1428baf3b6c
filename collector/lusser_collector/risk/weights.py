"""The log-odds of failure that each feature adds before there is any verdict.

`python -m benchmarks.risk FOLDER --fit` fits them on public runs of four domains.
"""

WEIGHTS = {
    "invented_identifier": 0.56,
    "guessed_identifier": 1.3,
    "unsourced_value": 0.43,
    "acted_before_looking": 0.29,
    "acted_on_nothing": 0.18,
    "repeated_change": 1.14,
    "repeated_lookup": 0.14,
    "change_never_made": 0.42,
    "ended_on_error": 1.15,
    "no_calls": 1.59,
    "gave_up": 0.48,
    "unbacked_claim": 0.36,
    "unkept_promise": 0.29,
    "invented_in_answer": 0.42,
    "steps": 0.69,
    "other_effects": 2.0,
    "other_changes": 0.28,
    "missing_changes": 0.24,
    "missing_tools": 0.62,
    "other_ending": 1.4,
    "peers_failed_kind": 0.0,
    "effects_failed_kind": 1.21,
    "unlike_good_kind": 0.2,
    "changes_failed_kind": 0.07,
    "peers_failed_same": 0.15,
    "effects_failed_same": 1.4,
    "unlike_good_same": 0.39,
    "changes_failed_same": 0.15,
    "intercept": -1.3,
}
