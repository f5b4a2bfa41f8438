"""TABLESAMPLE and USING SAMPLE. Every method draws single rows, the same ones in each run."""

from __future__ import annotations

from sqlglot import exp

from mpcflow.query.ordering import Ordering, sort
from mpcflow.query.rows import Rows
from mpcflow.query.scope import Scope
from mpcflow.query.text import at, require_only, unsupported


def sample(rows: Rows, clause: exp.Expr | None, scope: Scope) -> None:
    """Keep a percentage of the rows, or a number of them."""
    if clause is None:
        return
    require_only(clause, "method", "percent", "size", "seed")
    if rows.is_correlated:
        raise unsupported(clause, "A sample of a correlated subquery")
    seed = scope.whole_number(clause.args["seed"]) if clause.args.get("seed") else 0
    with at(clause):
        if clause.args.get("percent"):
            rows.flow = rows.flow.sample(scope.percentage(clause.args["percent"]) / 100, seed=seed)
            return
        sort(rows, Ordering((rows.random(seed),), (False,)))
        rows.flow = rows.flow.limit(scope.whole_number(clause.args["size"]))
