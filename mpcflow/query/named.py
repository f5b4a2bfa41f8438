"""WITH: named queries. A recursive one is a loop."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache, partial

import pyarrow as pa
from sqlglot import exp

from mpcflow.base.errors import MpcflowError
from mpcflow.base.limits import MAX_RECURSIVE_TURNS
from mpcflow.expr.builder import Expr
from mpcflow.expr.nodes import Call, Column
from mpcflow.expr.windows import count
from mpcflow.logical.deferred import nullable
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
    """The first SELECTs give the columns their types. The others are bound once, on a stand-in."""
    union, name = cte.this.unnest(), cte.alias
    require_only(union, "this", "expression", "distinct")
    parts = operands(union)
    starts = [part for part in parts if name.casefold() not in _tables_in(part)]
    steps = [part for part in parts if name.casefold() in _tables_in(part)]
    with at(cte):
        if not starts:
            raise MpcflowError(f"{name} needs a SELECT to start from, which does not read {name}.")
        first = _named(united([scope.query(part, scope) for part in starts]), cte)
        columns = list(map(scope.catalog.fresh, (f"{name}.{field.name}" for field in first.fields)))
        fields = [Field(f.name, Column(c)) for f, c in zip(first.fields, columns, strict=True)]
        kinds = [scope.type_of(field.term) for field in first.fields]
        while True:  # a column of nulls takes the type that a step gives it
            last = Slot(schema=nullable(pa.schema(zip(columns, kinds, strict=True))))
            given = Result(Rows(scope.catalog, Relation(last), scope.all_rows), fields)
            inside = scope.naming(name, partial(Result, given.rows, fields))
            step = united([inside.query(part, inside) for part in steps])
            if len(step.fields) != len(fields):
                raise MpcflowError(
                    f"{name} has {len(fields)} columns, but a step gives {len(step.fields)}."
                )
            found = (scope.type_of(field.term) for field in step.fields)
            known = [
                new if old == pa.null() else old for old, new in zip(kinds, found, strict=True)
            ]
            if known == kinds:
                break
            kinds = known
        start, body = (_conformed(each, last, cte) for each in (first, step))
    distinct = bool(union.args.get("distinct"))
    flow = _looped(
        start.distinct() if distinct else start, partial(_turn, node_of(body), last, distinct), name
    )
    return Result(Rows(scope.catalog, flow, scope.all_rows), fields)


def _conformed(result: Result, state: Slot, cte: exp.CTE) -> Relation:
    rows, columns = result.stored()
    slots = {node for node in upstream([node_of(rows.flow)]) if isinstance(node, Slot)}
    if rows.is_correlated or slots - {state}:
        raise unsupported(cte, "A recursive query that reads the rows of a query around it")
    pairs = zip(state.schema, columns, strict=True)
    return selected(rows.flow, {f.name: as_type(rows, c, f.type) for f, c in pairs}, "select")


def _looped(start: Relation, turn: partial[_State], name: str) -> Relation:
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
