"""Runs a user's function over stored runs, and stores what it returns as scores."""
