"""Dataflow on Dask for the Massively Parallel Computation (MPC) model.

Write a flow from `map_partitions` and `shuffle`, see each server's load with `plan`, then run it.
"""

from mpcflow.api.dask_jobs import explain_dask
from mpcflow.api.deferred import defer, iterate
from mpcflow.api.flow import Flow
from mpcflow.api.plan import Plan
from mpcflow.api.run import Run
from mpcflow.api.scaling import scaleup, speedup
from mpcflow.api.sources import (
    from_dask,
    from_data,
    range,
    read_csv,
    read_delta,
    read_json,
    read_parquet,
)
from mpcflow.api.sql import sql
from mpcflow.base.errors import BudgetExceeded, MpcflowError
from mpcflow.base.version import VERSION as __version__
from mpcflow.expr.builder import Expr, coalesce, col, concat_str, lit, when
from mpcflow.expr.windows import count, cume_dist, dense_rank, ntile, percent_rank, rank, row_number
from mpcflow.logical.verbs.relation import GroupBy
from mpcflow.operators.multiway.operator import multiway_join
from mpcflow.physical.declarations.places import by_key, copies, evenly
from mpcflow.physical.declarations.rows import at_most, pairs, per_group
from mpcflow.physical.routers import Broadcast, Gather, Grid, Hash, Range, RoundRobin, Router, To
from mpcflow.physical.server import Server
from mpcflow.report.views import Report, Scaling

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
    "at_most",
    "by_key",
    "coalesce",
    "col",
    "concat_str",
    "copies",
    "count",
    "cume_dist",
    "defer",
    "dense_rank",
    "evenly",
    "explain_dask",
    "from_dask",
    "from_data",
    "iterate",
    "lit",
    "multiway_join",
    "ntile",
    "pairs",
    "per_group",
    "percent_rank",
    "range",
    "rank",
    "read_csv",
    "read_delta",
    "read_json",
    "read_parquet",
    "row_number",
    "scaleup",
    "speedup",
    "sql",
    "when",
]
