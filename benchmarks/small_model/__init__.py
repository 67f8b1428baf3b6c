"""A real small model on generated order-support tasks. See docs/agents.md."""
