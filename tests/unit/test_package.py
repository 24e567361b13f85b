"""The public package."""


def test_importing_the_package_imports_nothing_heavy(project):
    program = (
        "import sys; old = set(sys.modules); from samedevice import *; print(*sorted({*sys.modules} - old))"
    )
    assert project.python("-c", program).stdout.split() == [
        "samedevice",
        "samedevice.errors",
        "samedevice.version",
    ]
