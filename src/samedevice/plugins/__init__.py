"""Turning samedevice on from inside pytest and IPython."""
