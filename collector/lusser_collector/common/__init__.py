"""The few basics that every other package may use."""
