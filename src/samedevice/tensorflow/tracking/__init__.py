"""Where the program made its variables and graphs, and what was running at an error."""
