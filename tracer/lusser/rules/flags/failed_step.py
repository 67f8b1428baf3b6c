from lusser.rules.flags.flag import Flag

FLAG = Flag(
    name="failed_step",
    applies=lambda step: step.status == "failed",
    explanation=None,  # The step's page shows the error itself.
    summary="{steps} failed",
    count_column="failed_steps",
    priority=1,
    tone="bad",
)
