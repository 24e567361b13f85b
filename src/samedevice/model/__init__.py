"""Findings, codes, devices and cards. Imports nothing else of ours, and no framework."""
