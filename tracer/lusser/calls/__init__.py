"""A call, and what surrounds it: its run's state, its deadline, its span, its way of waiting."""
