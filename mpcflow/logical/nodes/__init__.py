"""Operators: the nodes that say what is computed, and leave the algorithm to their lowering.

A logical plan is made of these and of the primitives that a user wrote (`physical.nodes`).
"""

from mpcflow.logical.nodes.columns import (
    Drop,
    Filter,
    Projection,
    Rename,
    Select,
    Union,
    WithColumns,
)
from mpcflow.logical.nodes.groups import (
    AGGREGATES,
    Aggregate,
    Distinct,
    GroupedAggregate,
    Measure,
    Regroup,
)
from mpcflow.logical.nodes.joins import Join
from mpcflow.logical.nodes.operator import Operator, node
from mpcflow.logical.nodes.ordered import Limit, PrefixSum, RowIndex, Sort, TopK
from mpcflow.logical.nodes.windows import Window

__all__ = [
    "AGGREGATES",
    "Aggregate",
    "Distinct",
    "Drop",
    "Filter",
    "GroupedAggregate",
    "Join",
    "Limit",
    "Measure",
    "Operator",
    "PrefixSum",
    "Projection",
    "Regroup",
    "Rename",
    "RowIndex",
    "Select",
    "Sort",
    "TopK",
    "Union",
    "Window",
    "WithColumns",
    "node",
]
