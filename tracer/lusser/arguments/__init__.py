"""A tool's arguments: what they may be, how they are converted, and what they mean."""
