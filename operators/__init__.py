"""Operators, each built from `map_partitions` and `shuffle`. Most are methods of `Flow`."""

# Importing an operator's module registers its lowering.
from mpcflow.operators import columns, distinct, limit, prefix, sort  # noqa: F401
from mpcflow.operators.aggregate import operator as _aggregate  # noqa: F401
from mpcflow.operators.as_of import operator as _as_of  # noqa: F401
from mpcflow.operators.band.operator import band_join
from mpcflow.operators.components.operator import connected_components
from mpcflow.operators.join import operator as _join  # noqa: F401
from mpcflow.operators.join import prefilter  # noqa: F401
from mpcflow.operators.matrices.operator import matmul
from mpcflow.operators.window import operator as _window  # noqa: F401

__all__ = ["band_join", "connected_components", "matmul"]
