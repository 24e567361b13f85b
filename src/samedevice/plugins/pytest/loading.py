"""Getting the plugin into a pytest that is part of a run, even where entry points would not load it."""

from types import ModuleType
from typing import Any

import samedevice


def attach(config: ModuleType) -> None:
    # Or pytest would warn that it is too late to rewrite this plugin's asserts.
    samedevice.__doc__ = f"{samedevice.__doc__}\nPYTEST_DONT_REWRITE"
    consider_env = config.PytestPluginManager.consider_env  # called after the entry points are loaded

    def consider_env_and_us(plugins: Any) -> None:
        consider_env(plugins)
        from samedevice.plugins.pytest import entry_point

        if not plugins.is_registered(entry_point):
            plugins.register(entry_point, "samedevice")  # does nothing after `-p no:samedevice`

    config.PytestPluginManager.consider_env = consider_env_and_us
