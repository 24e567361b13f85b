"""Which handlers lie around a piece of code, and whether a program carries on after one."""

import ast

import pytest

from samedevice.syntax import handlers
from samedevice.syntax.document import Document
from samedevice.syntax.sites import Site


def marked_site(source):
    """The site of the name `here`."""
    document = Document("a.py", source)
    (node,) = (name for name in document.all(ast.Name) if name.id == "here")
    return Site(document, node)


@pytest.mark.parametrize(
    ("body", "survives"),
    [
        ("pass", True),
        ("log(error); return None", True),
        ("raise", False),
        ("if retry: continue\n    raise", True),
        ("for hook in hooks: continue\n    raise", False),
        ("for hook in hooks: return\n    raise", True),
        ("def describe(): return 1\n    raise", False),
        ("try: clean_up()\n    finally: raise", False),
        ("clean_up(); sys.exit(1)", False),
        ("if retry: log(error)\n    else: raise", True),
        ("if 'out of memory' in str(error): log(error)\n    else: raise", False),
    ],
)
def test_whether_a_handler_lets_the_program_carry_on(body, survives):
    site = marked_site(f"try: here\nexcept RuntimeError as error:\n    {body}")
    [[handler]] = handlers.handlers_around(site)
    assert handlers.survives(handler) == survives


@pytest.mark.parametrize("source", ["try: a\nexcept: here", "try: a\nexcept: b\nelse: here"])
def test_only_the_body_of_a_try_is_guarded(source):
    assert list(handlers.handlers_around(marked_site(source))) == []


def test_a_function_is_guarded_by_what_lies_around_it_only_on_request():
    site = marked_site("with raises(ValueError):\n    def f(): here")
    assert list(handlers.managers_around(site)) == []
    (manager,) = handlers.managers_around(site, across_functions=True)
    assert list(map(ast.unparse, handlers.expected_classes(manager))) == ["ValueError"]
