"""The natural join of many flows: HyperCube in one round, or binary joins in several."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import combinations

import pyarrow as pa

from mpcflow.base.coercion import common_type
from mpcflow.base.errors import MpcflowError, require_choice
from mpcflow.compute.key_types import require_keys
from mpcflow.logical import nodes
from mpcflow.logical.lowering import Algorithm, Alternatives, Bound, Context
from mpcflow.logical.verbs.relation import R, Relation, apply, lowers
from mpcflow.operators.multiway.binary import join_in_turn
from mpcflow.operators.multiway.layout import HyperCube
from mpcflow.operators.multiway.local import GenericJoin
from mpcflow.operators.multiway.query import Query, exponents
from mpcflow.operators.multiway.shares import assumed_rows, best_shares, expected_load
from mpcflow.operators.multiway.skew import layout_of


@nodes.node
class MultiwayJoin(nodes.Operator):
    name = "multiway_join"
    strategy: str


def multiway_join(flows: Iterable[R], *, strategy: str = "auto") -> R:
    """Join all of `flows` on the column names that they share, as SQL's NATURAL JOIN does.

    Duplicates are kept, and a null key matches nothing. Each column appears once, in the place
    and with the type that it has in the first flow that holds it.

    `strategy` is "hypercube" (one data round, and no intermediate result), "binary" (a chain of
    joins, after semi-joins if the query is acyclic), or "auto": the lower predicted load.
    """
    require_choice(strategy, ("auto", "hypercube", "binary"), "multiway_join: strategy")
    inputs = list(flows) if isinstance(flows, Iterable) else []
    if not inputs:
        raise MpcflowError(f"multiway_join: expected a list of at least one flow, not {flows!r}.")
    return apply(MultiwayJoin, *inputs, strategy=strategy)


@lowers(MultiwayJoin)
def _multiway_join(
    node: MultiwayJoin, context: Context, *flows: Relation
) -> Relation | Alternatives:
    if len(flows) == 1:
        return flows[0]
    query = Query.of([flow.schema.names for flow in flows])
    _check_keys(query, [flow.schema for flow in flows])
    sizes = assumed_rows(context, flows)
    algorithms = [_hypercube(query, flows, sizes, context), _binary(query, flows, sizes)]
    if node.strategy != "auto":
        return Alternatives(algorithms, node.strategy, forced=True)
    if query.join_tree(sizes) is None:
        return Alternatives(algorithms, "hypercube", "the query is cyclic")
    return Alternatives(algorithms, "binary", "the query is acyclic")


def _hypercube(
    query: Query, flows: Sequence[Relation], sizes: tuple[float, ...], context: Context
) -> Algorithm:
    """The servers form a grid with an axis for each variable; each cell joins what it receives.

    A row is hashed along its own variables and copied along the rest. Control rounds give
    heavy values grids of their own. One data round: L = O(IN / p^(1/τ*)) if no value is heavy,
    and O(IN / p^(1/ψ*)) otherwise.
    """
    shares = best_shares(query.axes, sizes, context.p)
    layout = layout_of(query, flows, shares, sizes, context)
    first, *rest = (
        flow.shuffle(HyperCube(query, atom, shares), layout, name=f"hypercube.input{atom + 1}")
        for atom, flow in enumerate(flows)
    )
    sources: dict[str, int] = {}
    for atom, flow in enumerate(flows):
        sources |= {name: atom for name in flow.schema.names if name not in sources}
    joined = first.map_partitions(GenericJoin(query, sources), *rest)
    known = [context.size(flow).rows or 0 for flow in flows]
    sends = context.p * expected_load(query.axes, known, shares)
    details = {"shares": _named_shares(query, shares), **_exponent_details(query)}
    return Algorithm("hypercube", joined, _one_round_bound(query), details, sends)


def _binary(query: Query, flows: Sequence[Relation], sizes: tuple[float, ...]) -> Algorithm:
    """Up to two joins for each flow. If the query is acyclic, L = O((IN + OUT) / p)."""
    bound = Bound("(IN + OUT)/p", lambda p, inputs, out: (sum(inputs) + out) / p, worst_case=True)
    acyclic = query.join_tree(sizes) is not None
    joined = join_in_turn(query, flows, sizes)
    return Algorithm("binary", joined, bound if acyclic else None, _exponent_details(query))


def _one_round_bound(query: Query) -> Bound | None:
    psi = exponents(query).psi
    if psi is None:
        return None
    return Bound(
        "IN/p" if psi == 1 else f"IN/p^({1 / psi})",
        lambda p, inputs, out: sum(inputs) / p ** float(1 / psi),
        worst_case=True,
    )


def _exponent_details(query: Query) -> dict[str, str]:
    found = exponents(query)
    named = {"τ*": found.tau, "ρ*": found.rho, "ψ*": found.psi}
    return {name: str(value) for name, value in named.items() if value is not None}


def _named_shares(query: Query, shares: Sequence[int]) -> dict[str, int]:
    variables = [", ".join(columns) for columns in query.variables]
    own = enumerate(shares[len(variables) :], 1)
    dealt = {f"rows of input {number}": share for number, share in own if share > 1}
    return dict(zip(variables, shares, strict=False)) | dealt


def _check_keys(query: Query, schemas: Sequence[pa.Schema]) -> None:
    for atom, schema in enumerate(schemas):
        require_keys(schema, query.keys(atom), "multiway_join")
    for variable, names in enumerate(query.variables):
        for one, other in combinations(query.holders(variable), 2):
            for name in names:
                a, b = schemas[one].field(name).type, schemas[other].field(name).type
                if common_type(a, b) is None:
                    raise MpcflowError(
                        f"multiway_join: column {name!r} is {a} in flow {one + 1} and {b} in flow "
                        f"{other + 1}, which cannot be compared. Cast one, or rename it if it is "
                        "no key."
                    )
