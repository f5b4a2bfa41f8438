"""Operators, each built from `map_partitions` and `shuffle`. Most are methods of `Flow`."""

from mpcflow.operators.band_join import band_join
from mpcflow.operators.components import connected_components
from mpcflow.operators.matmul import matmul

__all__ = ["band_join", "connected_components", "matmul"]
