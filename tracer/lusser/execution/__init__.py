"""One call, from proposal to step. `call`, `acall`, `resume` and the adapters all use it."""
