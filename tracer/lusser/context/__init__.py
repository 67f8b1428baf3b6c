"""What the guards and the pipeline work on: a run's context, and one call in it."""
