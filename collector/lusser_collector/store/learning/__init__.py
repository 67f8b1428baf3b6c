"""Keeping each stored run's risk up to date."""
