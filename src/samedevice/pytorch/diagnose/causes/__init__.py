"""Why a stray is where it is, and the line to look at."""
