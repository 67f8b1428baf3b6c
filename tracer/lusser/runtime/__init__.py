"""How sync and async code waits, calls back, and finds the run that it is inside."""
