"""One run: its settings, its processes, and what they find."""
