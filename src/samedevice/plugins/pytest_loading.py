"""Getting the plugin into a pytest that is part of a run, even where entry points would not load it."""

import importlib
from types import ModuleType
from typing import Any

from samedevice.runtime import patches

_ENTRY_POINT = "samedevice.plugins.pytest.entry_point"  # as in pyproject.toml


def attach(config: ModuleType) -> None:
    consider_env = config.PytestPluginManager.consider_env
    reason = "it is called after the entry points have been loaded, or skipped"

    @patches.wrapping(config.PytestPluginManager, "consider_env", reason)
    def consider_env_and_us(manager: Any) -> None:
        consider_env(manager)
        plugin = importlib.import_module(_ENTRY_POINT)
        if not manager.is_registered(plugin):
            manager.register(plugin, "samedevice")  # does nothing after `-p no:samedevice`
