"""Reading Python source: one indexed syntax tree, for diagnosis, `check` and `fix`. Imports no framework."""
