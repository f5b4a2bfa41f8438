"""Dataflow on Dask for the Massively Parallel Computation (MPC) model.

Write a flow from `map_partitions` and `shuffle`, see each server's load with `plan`, then run it.
"""

from mpcflow.core.errors import BudgetExceeded, MpcflowError
from mpcflow.core.expressions import Expr, col, lit, when
from mpcflow.core.routers import Broadcast, Gather, Grid, Hash, Range, RoundRobin, Router, To
from mpcflow.core.server import Server
from mpcflow.core.version import VERSION as __version__
from mpcflow.flow import Flow, GroupBy, defer
from mpcflow.operators.multiway import multiway_join
from mpcflow.plan import Plan
from mpcflow.report.views import Report, Scaling
from mpcflow.run import Run
from mpcflow.scaling import scaleup, speedup
from mpcflow.sources import (
    from_dask,
    from_data,
    range,
    read_csv,
    read_delta,
    read_json,
    read_parquet,
)

__all__ = [
    "Broadcast",
    "BudgetExceeded",
    "Expr",
    "Flow",
    "Gather",
    "Grid",
    "GroupBy",
    "Hash",
    "MpcflowError",
    "Plan",
    "Range",
    "Report",
    "RoundRobin",
    "Router",
    "Run",
    "Scaling",
    "Server",
    "To",
    "__version__",
    "col",
    "defer",
    "from_dask",
    "from_data",
    "lit",
    "multiway_join",
    "range",
    "read_csv",
    "read_delta",
    "read_json",
    "read_parquet",
    "scaleup",
    "speedup",
    "when",
]
