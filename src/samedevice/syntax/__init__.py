"""Reading and editing the user's source. Imports no framework."""
