"""A run, seen from outside the user's process: launching it, merging its records, concluding."""
