"""Finding a file's nodes by position and by name."""

import ast

import pytest

from samedevice.model.places import Span
from samedevice.syntax import definitions
from samedevice.syntax.classes import Classes
from samedevice.syntax.document import Document, decode


def test_each_expression_is_found_again_from_its_span():
    document = Document("a.py", "é = f('ü', x[1] + g(y).z)\r\nif é:\r\n\th(\r\n\t\té.ß, 2)\r\n")
    expressions = [node for node in document.parents if isinstance(node, ast.expr)]
    assert len(expressions) > 10
    for node in expressions:
        assert document.node_around(document.span(node)) is node
        assert document.text_of(node) == ast.get_source_segment(document.text, node)


def test_a_span_that_starts_at_a_methods_name_gives_the_whole_call():
    document = Document("a.py", "y = (x\n  .to(device))\n")
    assert document.text_of(document.node_around(Span(2, 3, 2, 13))) == "x\n  .to(device)"


@pytest.mark.parametrize("text", ["é = 1", "é = 1\r\n"])
def test_a_byte_order_mark_is_no_part_of_the_text(text):
    assert decode(text.encode("utf-8-sig")) == (text, "utf-8-sig")


def test_a_span_outside_all_code_gives_nothing():
    assert Document("a.py", "x = 1\n# comment\n").node_around(Span(2, 0, 2, 3)) is None


@pytest.mark.parametrize(
    "source",
    [
        "gpu_id = 3",
        "self.gpu_id, other = 3, 4",
        "train(gpu_id=3, other=4)",
        "config = {'gpu_id': 3, 'other': 4, **rest}",
        "def train(data, gpu_id=3, other=4): ...",
        "def train(*, data, gpu_id=3): ...",
        "parser.add_argument('-g', '--gpu-id', default=3)",
    ],
)
def test_the_ways_to_give_a_name_a_value(source):
    values = definitions.values_given_to("gpu_id", Document("a.py", source))
    assert [ast.unparse(value) for value in values] == ["3"]


def test_a_class_has_what_its_ancestors_in_the_file_give_it():
    document = Document(
        "a.py",
        "from torch import nn\n"
        "class Base(nn.Module):\n"
        "    def __init__(self): self.layer = nn.Linear(1, 1)\n"
        "class Net(Base):\n"
        "    def reset(self): self.register_buffer('mask', None)\n"
        "class Loop(Loop): ...\n",
    )
    classes, (base, net, loop) = Classes(document), document.all(ast.ClassDef)
    assert (list(classes.stores(base)), sorted(classes.stores(net))) == (["layer"], ["layer", "mask"])
    assert classes.method(net, "__init__") is base.body[0]
    assert [classes.is_module(owner) for owner in (base, net, loop)] == [True, True, False]
