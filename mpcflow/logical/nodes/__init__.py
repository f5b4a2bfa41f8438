"""Operators: the nodes that say what is computed, and leave the algorithm to their lowering.

A logical plan is made of these and of the primitives that a user wrote (`physical.nodes`).
"""

from mpcflow.logical.nodes.columns import (
    Drop,
    Explode,
    Filter,
    Project,
    Projection,
    Rename,
    Sample,
    Select,
    Table,
    Union,
    WithColumns,
)
from mpcflow.logical.nodes.groups import (
    AGGREGATES,
    Aggregate,
    Difference,
    Distinct,
    GroupedAggregate,
    Intersect,
    Measure,
    Regroup,
    SetOperator,
)
from mpcflow.logical.nodes.joins import AsOfJoin, Join
from mpcflow.logical.nodes.operator import Operator, node
from mpcflow.logical.nodes.ordered import Limit, PrefixSum, RowIndex, Sort, TopK
from mpcflow.logical.nodes.prefilter import Prefilter
from mpcflow.logical.nodes.windows import Window

__all__ = [
    "AGGREGATES",
    "Aggregate",
    "AsOfJoin",
    "Difference",
    "Distinct",
    "Drop",
    "Explode",
    "Filter",
    "GroupedAggregate",
    "Intersect",
    "Join",
    "Limit",
    "Measure",
    "Operator",
    "Prefilter",
    "PrefixSum",
    "Project",
    "Projection",
    "Regroup",
    "Rename",
    "RowIndex",
    "Sample",
    "Select",
    "SetOperator",
    "Sort",
    "Table",
    "TopK",
    "Union",
    "Window",
    "WithColumns",
    "node",
]
