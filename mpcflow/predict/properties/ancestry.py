"""What lies upstream of a node, and so what it would take to get its true rows."""

from __future__ import annotations

from dataclasses import dataclass

from mpcflow.logical.schemas import traits_of
from mpcflow.physical.nodes import Map, Node, Shuffle, Source
from mpcflow.physical.reader import Reader
from mpcflow.predict.graph import has_users_router, is_function, stays
from mpcflow.predict.rules.rule import is_opaque, rule_of

# An input of up to this many rows is small: a user's function on it may be run in full.
SMALL = 1 << 20
# One above this many is large: it is read a second time only where a sample will not do.
LARGE = 1 << 23


@dataclass(frozen=True)
class Ancestry:
    """What leads to a node.

    It is `scannable` if a pass can compute it: no data stage comes before it, nor a join or a
    user's function on a large input, except on the way to a control stage. It is `deliverable` if
    only built-in kernels lie between it and scannable nodes, or the stages that send those.
    """

    readers: frozenset[Reader] = frozenset()
    source_rows: int = 0
    before_data: bool = False  # no data stage comes before it
    scannable: bool = False
    deliverable: bool = False
    statistic: bool = False  # made from control stages alone
    copied: bool = False  # made from broadcasts alone
    functions: int = 0  # the longest chain of undeclared functions that leads to it


def ancestry_of(node: Node, *inputs: Ancestry) -> Ancestry:
    """The ancestry of `node`, given those of its inputs."""
    if isinstance(node, Source):
        return Ancestry(frozenset([node.reader]), node.reader.estimated_rows, True, True, True)
    if not isinstance(node, Map | Shuffle):
        return Ancestry()
    if stays(node):
        return inputs[0]
    readers = frozenset().union(*(each.readers for each in inputs))
    rows = next((each.source_rows for each in inputs if each.readers == readers), None)
    rows = sum(reader.estimated_rows for reader in readers) if rows is None else rows
    before_data = all(each.before_data for each in inputs)
    scannable = all(each.scannable for each in inputs)
    functions = max(each.functions for each in inputs) + is_opaque(node)
    if isinstance(node, Shuffle):
        quiet, copied = node.control and before_data, traits_of(node, 1).to_all
        return Ancestry(
            readers, rows, quiet, quiet, quiet or scannable, node.control, copied, functions
        )
    statistic = all(each.statistic for each in inputs)
    rule = rule_of(node)
    cheap = rows <= SMALL if is_function(node) and not rule.combines else not rule.join_keys
    # An operator's statistics are no reason to run a user's function on all of a large input.
    before_data = scannable if rule.gives_statistics else before_data
    scannable = scannable and (cheap or statistic)
    deliverable = scannable or (not is_function(node) and all(each.deliverable for each in inputs))
    copied = all(each.copied for each in inputs)
    return Ancestry(
        readers, rows, before_data, scannable, deliverable, statistic, copied, functions
    )


def calls_user(node: Node, *inputs: bool) -> bool:
    """Whether a user's function or router leads to `node`, given that of its inputs."""
    return any(inputs) or is_function(node) or has_users_router(node)
