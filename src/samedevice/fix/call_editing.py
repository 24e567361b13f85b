"""Adding and removing a call's arguments in the layout that the call has, comments and all."""

import libcst as cst

_TIGHT_EQUALS = cst.AssignEqual(cst.SimpleWhitespace(""), cst.SimpleWhitespace(""))


def with_keyword(source: str, name: str, value: str) -> str:
    """The source of a call, with `name=value` as its last argument."""
    module, call = _parse(source)
    added = cst.Arg(cst.parse_expression(value), cst.Name(name), _TIGHT_EQUALS)
    if not call.args:
        return _render(module, call.with_changes(args=[added]))
    *others, last = call.args
    if isinstance(last.value, cst.GeneratorExp) and not last.value.lpar:
        last = last.with_deep_changes(last.value, lpar=[cst.LeftParen()], rpar=[cst.RightParen()])
    ending = _ending(last)
    leading = _ending(others[-1]) if others else call.whitespace_before_args
    gap: cst.BaseParenthesizableWhitespace = cst.SimpleWhitespace(" ")
    one_a_line = bool(others) or isinstance(last.comma, cst.Comma)
    if isinstance(leading, cst.ParenthesizedWhitespace) and one_a_line:
        gap = leading.with_changes(first_line=_line_end(leading), empty_lines=[])
        if isinstance(ending, cst.ParenthesizedWhitespace):  # a comment stays with its argument
            gap = gap.with_changes(first_line=ending.first_line)
            ending = ending.with_changes(first_line=_line_end(ending))
    added = _ended_like(last, added, ending)
    last = last.with_changes(
        comma=cst.Comma(whitespace_after=gap), whitespace_after_arg=cst.SimpleWhitespace("")
    )
    return _render(module, call.with_changes(args=[*others, last, added]))


def without_keyword(source: str, name: str) -> str:
    """The source of a call, without `name=...`."""
    module, call = _parse(source)
    kept = [given for given in call.args if given.keyword is None or given.keyword.value != name]
    if kept and kept[-1] is not call.args[-1]:
        ending, own = _ending(call.args[-1]), _ending(kept[-1])
        if isinstance(own, cst.ParenthesizedWhitespace) and own.first_line.comment:
            closing = ending if isinstance(ending, cst.ParenthesizedWhitespace) else own
            ending = closing.with_changes(first_line=own.first_line)
        kept[-1] = _ended_like(call.args[-1], kept[-1], ending)
    return _render(module, call.with_changes(args=kept))


def _ending(argument: cst.Arg) -> cst.BaseParenthesizableWhitespace:
    """What lies between this argument, with its comma, and the next thing."""
    if isinstance(argument.comma, cst.Comma):
        return argument.comma.whitespace_after
    return argument.whitespace_after_arg


def _ended_like(model: cst.Arg, argument: cst.Arg, ending: cst.BaseParenthesizableWhitespace) -> cst.Arg:
    """`argument` followed by `ending`, and with a comma if `model` has one."""
    if isinstance(model.comma, cst.Comma):
        return argument.with_changes(comma=model.comma.with_changes(whitespace_after=ending))
    return argument.with_changes(comma=cst.MaybeSentinel.DEFAULT, whitespace_after_arg=ending)


def _line_end(whitespace: cst.ParenthesizedWhitespace) -> cst.TrailingWhitespace:
    """The same line break, without its comment."""
    return cst.TrailingWhitespace(newline=whitespace.first_line.newline)


def _parse(source: str) -> tuple[cst.Module, cst.Call]:
    module = cst.parse_module(f"[{source}]")  # in brackets, where it may span lines
    statement = cst.ensure_type(cst.ensure_type(module.body[0], cst.SimpleStatementLine).body[0], cst.Expr)
    return module, cst.ensure_type(cst.ensure_type(statement.value, cst.List).elements[0].value, cst.Call)


def _render(module: cst.Module, call: cst.Call) -> str:
    return module.code_for_node(call)
