"""The part of a patch audit that runs in the audited process. It needs only the standard library.

Usage: `module_snapshots.py PACKAGE,PACKAGE... PREPARATION ACTION OUTPUT`, where the middle two are programs.
"""

import json
import sys
from types import ModuleType

_ABSENT = object()
# Python itself fills these in, as it warns, copies or inspects.
_BOOKKEEPING = ("__warningregistry__", "__slotnames__", "__annotations__")


def namespaces_of(packages):
    """The imported modules of these packages, and the classes in them, each with its name in a patch."""
    found = {}
    for module_name, module in list(sys.modules.items()):
        if module_name.partition(".")[0] in packages and isinstance(module, ModuleType):
            found[id(module)] = (module.__name__, module)
            for value in list(vars(module).values()):
                if issubclass(type(value), type):
                    found[id(value)] = (f"{value.__module__}.{value.__qualname__}", value)
    return list(found.values())


def changes_since(snapshot):
    """The full names that have been set or deleted. An import, which adds a submodule, is no change."""
    for prefix, owner, before in snapshot:
        after = dict(vars(owner))
        for name in before.keys() | after.keys():
            old, new = before.get(name, _ABSENT), after.get(name, _ABSENT)
            is_import = old is _ABSENT and issubclass(type(new), ModuleType)
            if old is not new and not is_import and name not in _BOOKKEEPING:
                yield f"{prefix}.{name}"


def main(packages, preparation, action, output):
    variables = {}
    exec(preparation, variables)
    snapshot = [(prefix, owner, dict(vars(owner))) for prefix, owner in namespaces_of(packages.split(","))]
    exec(action, variables)
    changed = sorted(set(changes_since(snapshot)))

    from samedevice.runtime import patches

    listed = [[patch.target, patch.action.name, patch.reason] for patch in patches.made()]
    with open(output, "w") as file:
        json.dump({"changed": changed, "listed": listed}, file)


if __name__ == "__main__":
    main(*sys.argv[1:])
