"""What may cross a user's function, by its declarations."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from mpcflow.base.errors import MpcflowError
from mpcflow.compute.tables import take, true_rows
from mpcflow.expr.casts import cast
from mpcflow.expr.evaluate import Evaluator
from mpcflow.expr.nodes import Term
from mpcflow.expr.terms import columns_of, conjunction, conjuncts
from mpcflow.logical.nodes import Filter
from mpcflow.logical.schemas import schema_of, trial_of
from mpcflow.optimizer.conditions import can_fail, filter_of, with_rest
from mpcflow.physical.declarations.function import Declared
from mpcflow.physical.declarations.rows import Each
from mpcflow.physical.nodes import Map, Node
from mpcflow.physical.server import Server


def filter_below_function(node: Node, shared: Callable[[Node], bool]) -> Node | None:
    """Filter(Map(x, rows="each", keeps=[a]), a > 1)  ->  Map(Filter(x, a > 1))

    Under `per_group`, a condition on kept keys takes whole groups away, and so passes too.
    """
    if not isinstance(node, Filter) or not isinstance(below := node.inputs[0], Map):
        return None
    function = below.kernel
    if not isinstance(function, Declared) or not isinstance(function.rows, Each):
        return None
    if shared(below) or function.takes_server:  # with fewer rows it would draw other numbers
        return None
    given, result = schema_of(below.inputs[0]), schema_of(below)
    passing = {
        name
        for name in set(function.keeps).intersection(function.rows.keys or given.names)
        if given.field(name).type == result.field(name).type
    }
    terms = conjuncts(node.condition)
    moved = [term for term in terms if columns_of(term) <= passing and not can_fail(term, node)]
    if not moved or not _is_as_declared(below, function, conjunction(moved)):
        return None
    first = filter_of(below, 0, conjunction(moved), node)
    return with_rest(node, moved, below.on([first, *below.inputs[1:]]))


def _is_as_declared(node: Map, function: Declared, condition: Term) -> bool:
    """Tried on the first rows that the filter would take away, which the run will not check."""
    server = Server(0, 1)
    try:
        part, *sides = map(trial_of, node.inputs)
        passes = cast(Evaluator(condition, part.schema, "filter")(part), pa.bool_())
    except MpcflowError:  # the run will meet it, or else it came of rows that were not routed
        return False
    dropped = take(part, np.delete(np.arange(part.num_rows), true_rows(passes)))
    assert function.rows is not None
    tests = (function.rows.pieces(each) for each in (part, dropped) if each.num_rows)
    return len(function.call(server, part, *sides)) > 0 and all(
        function.is_independent(server, pieces, sides) for pieces in tests
    )
