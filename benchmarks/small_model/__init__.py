"""A real small model on generated order-support tasks. See docs/agents.md."""

MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
