"""The data model and the codes. Imports nothing of ours, and no framework."""
