"""Listening to a run without changing it."""
