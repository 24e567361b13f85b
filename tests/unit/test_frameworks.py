"""The registry of frameworks."""

import pytest

from samedevice import frameworks
from samedevice.model.codes import Code

MEMBERS = {*frameworks.Framework.__annotations__, "start", "read_log"}


@pytest.mark.parametrize("name", frameworks.import_names())
def test_each_has_all_that_the_protocol_asks(name):
    framework = frameworks.load(name)
    assert [member for member in MEMBERS if not hasattr(framework, member)] == []
    program = compile(framework.self_test + framework.build_optional_cores, "<self-test>", "exec")
    assert name in program.co_names
    assert framework.read_log("ValueError: no device is to blame") == []


def test_the_codes_name_only_frameworks_of_the_registry():
    assert {code.framework for code in Code} == {*frameworks.import_names(), None}


def test_all_but_starting_needs_no_framework(project):
    program = """
        import sys
        from samedevice import frameworks

        for name in frameworks.import_names():
            frameworks.load(name).read_log("")
        print(*frameworks.titles(), *sorted({"numpy", *frameworks.import_names()} & set(sys.modules)))
    """
    assert project.python(project.write("main.py", program)).stdout == "PyTorch TensorFlow\n"
