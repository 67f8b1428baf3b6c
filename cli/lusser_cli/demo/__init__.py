"""A simulated order-support agent. The model is a seeded script; the executor is the real one."""
