from lusser.rules.flags.flag import Flag

FLAG = Flag(
    name="low_confidence",
    applies=lambda step: step.low_confidence,
    explanation="The agent's confidence was below the threshold.",
    summary="low confidence on {steps}",
    count_column="low_confidence_steps",
)
