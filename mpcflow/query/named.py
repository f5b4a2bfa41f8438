"""WITH: named queries. A recursive one is a loop."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial

import pyarrow as pa
from sqlglot import exp
from toolz import groupby

from mpcflow.base.errors import MpcflowError
from mpcflow.base.limits import MAX_RECURSIVE_TURNS
from mpcflow.expr.builder import Expr
from mpcflow.expr.nodes import Call, Column
from mpcflow.expr.windows import count
from mpcflow.logical.lowering import node_of
from mpcflow.logical.verbs.computed import selected
from mpcflow.logical.verbs.primitives import loop
from mpcflow.logical.verbs.relation import Relation
from mpcflow.physical.nodes import Node, Slot, rewrite, upstream
from mpcflow.query.names import Field, column_names, matching
from mpcflow.query.rows import Rows
from mpcflow.query.scope import Result, Scope
from mpcflow.query.sets import as_type, operands, united
from mpcflow.query.text import at, mistake, require_only, unsupported

_State = Mapping[str, Relation]  # "all" the rows so far, and those that are "new" in the last turn


def with_named_queries(clause: exp.With | None, scope: Scope) -> Scope:
    """Each is bound once, and sees those before it. One that nothing reads is not bound."""
    if clause is None:
        return scope
    require_only(clause, "expressions", "recursive")
    read, seen = _tables_in(clause.parent or clause), set()
    for cte in clause.expressions:
        require_only(cte, "this", "alias", "materialized")
        if (name := cte.alias.casefold()) in seen:
            raise mistake(cte, f"two queries are called {cte.alias!r}. Rename one.")
        seen.add(name)
        # Some dialects have no word RECURSIVE.
        hides = name in scope.ctes or matching(name, scope.catalog.tables, str)
        recurs = (clause.args.get("recursive") or not hides) and name in _tables_in(cte.this)
        bind = _recursive if recurs and isinstance(cte.this.unnest(), exp.Union) else _plain
        scope = scope.naming(name, bound := cache(partial(bind, cte, scope)))
        if name in read:  # now, or a long chain would be bound from its end, one inside another
            bound()
    return scope


def _tables_in(node: exp.Expr) -> set[str]:
    return {table.name.casefold() for table in node.find_all(exp.Table) if not table.db}


def _plain(cte: exp.CTE, scope: Scope) -> Result:
    return _named(scope.query(cte.this, scope), cte)


def _named(result: Result, cte: exp.CTE) -> Result:
    rows, columns = result.stored()
    names = column_names([field.name for field in result.fields], cte)
    return Result(rows, list(map(Field, names, map(Column, columns))))


def _recursive(cte: exp.CTE, scope: Scope) -> Result:
    """The SELECTs that do not read the query start it, and give its columns their types."""
    union, name = cte.this.unnest(), cte.alias
    require_only(union, "this", "expression", "distinct")
    parts = groupby(lambda part: name.casefold() in _tables_in(part), operands(union))
    if True not in parts:
        return _plain(cte, scope)
    if False not in parts:
        raise mistake(cte, f"{name} needs a SELECT to start from, which does not read {name}.")
    with at(cte):
        first = _named(united([scope.query(part, scope) for part in parts[False]]), cte)
        kinds = [scope.type_of(field.term) for field in first.fields]
        last, step = _step(name, parts[True], first, kinds, scope)
        start, body = (_conformed(each, last, cte) for each in (first, step))
    distinct = bool(union.args.get("distinct"))
    turn = partial(_turn, node_of(body), last, distinct)
    flow = _looped(start.distinct() if distinct else start, turn, name)
    return _as_result(flow, first, scope)


def _step(
    name: str, parts: Sequence[exp.Expr], first: Result, kinds: list[pa.DataType], scope: Scope
) -> tuple[Slot, Result]:
    """A stand-in for the last turn's rows, and what the `parts` make of it."""
    columns = [scope.catalog.fresh(f"{name}.{field.name}") for field in first.fields]
    last = Slot(schema=pa.schema(zip(columns, kinds, strict=True)))
    inside = scope.naming(name, partial(_as_result, Relation(last), first, scope))
    step = united([inside.query(part, inside) for part in parts])
    if len(step.fields) != len(kinds):
        raise MpcflowError(f"{name} has {len(kinds)} columns, but a step gives {len(step.fields)}.")
    # A column of nulls takes the type that the step gives it.
    pairs = zip(kinds, step.fields, strict=True)
    known = [scope.type_of(field.term) if kind == pa.null() else kind for kind, field in pairs]
    return (last, step) if known == kinds else _step(name, parts, first, known, scope)


def _as_result(flow: Relation, like: Result, scope: Scope) -> Result:
    fields = [Field(f.name, Column(c)) for f, c in zip(like.fields, flow.columns, strict=True)]
    return Result(Rows(scope.catalog, flow, scope.all_rows), fields)


def _conformed(result: Result, state: Slot, cte: exp.CTE) -> Relation:
    rows, columns = result.stored()
    slots = {node for node in upstream([node_of(rows.flow)]) if isinstance(node, Slot)}
    if rows.is_correlated or slots - {state}:
        raise unsupported(cte, "A recursive query that reads the rows of a query around it")
    pairs = zip(state.schema, columns, strict=True)
    return selected(rows.flow, {f.name: as_type(rows, c, f.type) for f, c in pairs}, "select")


def _looped(start: Relation, turn: Callable[[_State], _State], name: str) -> Relation:
    end = loop({"all": start, "new": start}, turn, MAX_RECURSIVE_TURNS, _has_ended, "stop")
    message = (
        f"the recursive query {name} still gave new rows after {MAX_RECURSIVE_TURNS:,} turns. "
        "If its rows form a cycle, use UNION in place of UNION ALL, or limit their depth."
    )
    endless = Expr(Call("fail", (Column(start.columns[0]),), (message,)))
    return end["all"].union(end["new"].filter(endless))


def _turn(body: Node, last: Slot, distinct: bool, state: _State) -> _State:
    new = Relation(rewrite([body], given={last: node_of(state["new"])})[0])
    new = new.difference(state["all"]) if distinct else new
    return {"all": state["all"].union(new), "new": new}


def _has_ended(old: _State, new: _State) -> Relation:
    return new["new"].select(done=count() == 0)
