"""A verb's arguments as terms, and the names of their results."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from mpcflow.base.errors import MpcflowError, flattened, require_distinct
from mpcflow.expr.builder import Expr, lit
from mpcflow.expr.nodes import Call, Column, Term
from mpcflow.expr.reductions import Over, Reduction


def named_terms(verb: str, given: Iterable[object], named: Mapping[str, object]) -> dict[str, Term]:
    """A verb's arguments by the names of their results. Text names a column."""
    pairs = [(_name_of(each, verb), _term_of(each, verb)) for each in flattened(*given)]
    pairs += [(n, Column(v) if isinstance(v, str) else lit(v)._node) for n, v in named.items()]
    require_distinct((name for name, _ in pairs), verb)
    return dict(pairs)


def key_terms(verb: str, given: Iterable[object]) -> list[Term]:
    """Arguments that need no names."""
    return [_term_of(each, verb) for each in flattened(*given)]


def _term_of(value: object, verb: str) -> Term:
    if isinstance(value, str):
        return Column(value)
    if not isinstance(value, Expr):
        raise MpcflowError(
            f"{verb}: expected a column name or a list of names, or an expression, not {value!r}."
        )
    return value._node


def _name_of(value: object, verb: str) -> str:
    """Without an alias, it is called after its first column, or a function that reads none."""
    if isinstance(value, Expr) and value._name is not None:
        return value._name
    pending, seen = [_term_of(value, verb)], set()
    while pending:
        node = pending.pop()
        node = node.reduction if isinstance(node, Over) else node
        if isinstance(node, Column):
            return node.name
        if isinstance(node, Reduction) and not node.values:
            return node.function
        if node not in seen:
            seen.add(node)
            pending.extend(reversed(_values_in(node)))
    return "literal"


def _values_in(node: Term) -> tuple[Term, ...]:
    """A condition gives no name."""
    if isinstance(node, Call) and node.function == "when":
        return *node.args[1::2], *node.args[len(node.args) // 2 * 2 :]
    return node.values if isinstance(node, Reduction) else node.args
