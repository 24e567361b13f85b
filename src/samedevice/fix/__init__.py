"""Repairing device bugs: `remedies` proposes changes, and `search` proves them by running the program."""
