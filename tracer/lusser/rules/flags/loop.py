from lusser.rules.flags.flag import Flag

FLAG = Flag(
    name="loop",
    applies=lambda step: step.is_loop or step.failure == "loop",
    explanation="It repeats an earlier call, and nothing new has been learned since.",
    summary="repeated a call without progress",
    priority=3,
)
