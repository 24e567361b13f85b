"""From frames to places, and to the source that they run."""

import ast
import runpy

import pytest

from samedevice.runtime import source, stacks

LIBRARY = """
    def call(function):
        return function()

    def catch():
        try:
            1 / 0
        except ZeroDivisionError as error:
            return inspect(error)
"""


def run(project, text):
    """Run a user's file beside the functions of an installed one, and return its `result`."""
    library = runpy.run_path(
        str(project.write("site-packages/library.py", LIBRARY)), {"inspect": stacks.frames_leading_to}
    )
    names = {"stacks": stacks, "call": library["call"], "catch": library["catch"]}
    return runpy.run_path(str(project.write("main.py", text)), names)["result"]


def test_a_stack_is_outermost_first_and_has_none_of_our_frames(project):
    outer, library, inner = run(project, "result = call(lambda: stacks.current_places())")[-3:]
    assert [place.function for place in (outer, library, inner)] == ["<module>", "call", "<lambda>"]
    assert [place.user for place in (outer, library, inner)] == [True, False, True]


def test_the_users_place_is_found_from_inside_a_library(project):
    place = run(project, "é = 1; result = call(stacks.current_user_place)")
    assert place.source[place.span.column : place.span.end_column] == "call(stacks.current_user_place)"


def test_an_error_that_a_library_caught_is_led_to_by_its_callers(project):
    places = stacks.places_of(run(project, "result = catch()"))
    assert [(place.function, place.line) for place in places[-2:]] == [("<module>", 1), ("catch", 6)]
    assert places[0].user


def failing_position(path):
    with pytest.raises(ZeroDivisionError) as raised:
        runpy.run_path(str(path))
    return stacks.traceback_frames(raised.value)[-1].position


def test_the_running_expression_is_found_in_the_syntax_tree(project):
    site = source.site_at(failing_position(project.write("main.py", "print(2 + (\n    1 / 0\n))")))
    assert (site.text, type(site.statement)) == ("1 / 0", ast.Expr)


@pytest.mark.parametrize("later", ["", "def broken(:"], ids=["emptied", "broken"])
def test_source_that_has_changed_gives_no_site(project, later):
    with pytest.raises(ZeroDivisionError) as raised:
        exec(compile("1 / 0", project.write("main.py", later), "exec"))
    assert source.site_at(stacks.traceback_frames(raised.value)[-1].position) is None
