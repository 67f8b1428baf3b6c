"""Running a caller's SQL, read-only and within limits."""
