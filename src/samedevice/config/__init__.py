"""Adopting samedevice in an old codebase: settings, ignore comments and a baseline."""

from samedevice.config.project import Policy, add_baseline_options, load, policy_behind

__all__ = ["Policy", "add_baseline_options", "load", "policy_behind"]
