"""Explaining a saved traceback. Imports no framework."""
