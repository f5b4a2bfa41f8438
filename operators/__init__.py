"""Operators, each built from `map_partitions` and `shuffle`. Most are methods of `Flow`."""

from mpcflow.operators.band.operator import band_join
from mpcflow.operators.components.operator import connected_components
from mpcflow.operators.matrices.operator import matmul

__all__ = ["band_join", "connected_components", "matmul"]
