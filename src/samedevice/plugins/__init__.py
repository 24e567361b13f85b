"""Turning samedevice on inside a process: at its start, from pytest, unittest and IPython, or by a call."""
