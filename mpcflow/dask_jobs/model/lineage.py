"""Which fields of its inputs a step reads. The fewer there are, the more joins are just counted."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping

from dask.dataframe.dask_expr import _expr, _shuffle

from mpcflow.dask_jobs.frames import Layout
from mpcflow.dask_jobs.plan.expressions import DESTINATION, Expr, is_expr, listed
from mpcflow.dask_jobs.plan.routing import MergeDestination
from mpcflow.predict.sketch.sketch import Unknown

# Each field is a copy of the one in its place.
_COPY = (
    _expr._DeepCopy,
    _expr.AddPrefix,
    _expr.ArrowStringConversion,
    _expr.ClearDivisions,
    _expr.DropnaFrame,
    _expr.DropnaSeries,
    _expr.Filter,
    _expr.Index,
    _expr.Query,
    _expr.RenameAxis,
    _expr.RenameFrame,
    _expr.RenameSeries,
    _expr.Sample,
    _expr.SetDivisions,
    _shuffle.SortIndexBlockwise,
    _shuffle.SortValuesBlockwise,
)
# Each column is a copy of the one with its label, if there is one.
_SELECT = (
    _expr.Assign,
    _expr.Drop,
    _expr.Projection,
    _shuffle.AssignPartitioningIndex,
    MergeDestination,
)

Read = tuple[Expr, Collection[str]]


def fields_read(expr: Expr, wanted: set[str], layouts: Mapping[str, Layout]) -> Iterator[Read]:
    """The inputs of `expr` with their fields, for its rows and its `wanted` fields."""
    own = layouts[expr._name]
    frame = next(each for each in expr.dependencies() if each._name in layouts)
    given = layouts[frame._name]
    if (origins := _origins(expr, own, given)) is None:
        index = {
            theirs for mine, theirs in zip(own.index, given.index, strict=False) if mine in wanted
        }
        named = {name for name in given.index if given.labels[name] is not None}
        yield (
            frame,
            index | (named if isinstance(expr, _expr.MapPartitions | _expr.Eval) else set()),
        )
        yield from (_computed_on(each, layouts) for each in expr.dependencies())
        return
    if isinstance(expr, _expr.ResetIndex) and wanted.intersection(own.index):
        raise Unknown("it reads an index that only numbers each partition's rows")
    yield frame, {origins[name] for name in wanted if name in origins}
    yield from _other_reads(expr, wanted, layouts)


def _origins(expr: Expr, own: Layout, given: Layout) -> dict[str, str] | None:
    """The input's field that each field comes from, for a step that works field by field."""
    same_shape = len(own.fields) == len(given.fields)
    if isinstance(expr, _COPY) or (type(expr) is _expr.ToFrame and same_shape):
        return dict(zip(own.fields, given.fields, strict=False))
    if isinstance(expr, _expr.AsType | _expr.Fillna) and len(expr.dependencies()) == 1:
        return (
            None
            if any(map(given.is_opaque, given.fields))
            else dict(zip(own.fields, given.fields, strict=True))
        )
    if isinstance(expr, _expr.ResetIndex):
        return dict(zip(own.columns, given.columns if expr.drop else given.fields, strict=True))
    if isinstance(expr, _shuffle._SetIndexPost):
        index = given.fields_of(listed(expr.set_name))
    elif isinstance(expr, _shuffle.SetIndexBlockwise) and not (is_expr(expr.other) or expr.append):
        index = given.fields_of(listed(expr.other))
    elif isinstance(expr, _SELECT):
        index = given.index
    else:
        return None
    if given.meta.ndim == 1:
        return dict(zip(own.fields, given.fields, strict=False))
    assigned = expr.keys if isinstance(expr, _expr.Assign) else ()
    by_label = {given.labels[name]: name for name in given.columns}
    labels = ((name, own.labels[name]) for name in own.columns)
    copied = {name: by_label[x] for name, x in labels if x in by_label and x not in assigned}
    return dict(zip(own.index, index, strict=True)) | copied


def _other_reads(expr: Expr, wanted: set[str], layouts: Mapping[str, Layout]) -> Iterator[Read]:
    """What a step that copies its fields reads besides: a condition, new columns or keys."""
    own, given = layouts[expr._name], layouts[expr.frame._name]
    if isinstance(expr, _expr.Filter):
        yield _computed_on(expr.predicate, layouts)
    elif isinstance(expr, _expr.Assign):
        for label, value in zip(expr.keys, expr.vals, strict=True):
            if is_expr(value) and wanted.intersection(own.fields_of([label])):
                yield value, _values_of(value, layouts)
    elif isinstance(expr, _expr.DropnaFrame) and expr.subset is not None:
        yield expr.frame, given.fields_of([*listed(expr.subset), *_items(expr.subset)])
    elif isinstance(expr, _expr.DropnaFrame | _expr.DropnaSeries):
        yield expr.frame, given.columns
    elif isinstance(expr, _expr.Query):
        text = expr.operand("_expr")
        yield expr.frame, _computable(given, [name for name in given.fields if name in text])
    elif DESTINATION in wanted and isinstance(expr, MergeDestination):
        yield _hashed(expr.frame, expr.on, expr.on_index, layouts)
    elif DESTINATION in wanted and isinstance(expr, _shuffle.AssignPartitioningIndex):
        yield _hashed(expr.frame, expr.partitioning_index, expr.index_shuffle, layouts)


def _items(labels: object) -> tuple[object, ...]:
    return labels if isinstance(labels, tuple) else ()


def _hashed(frame: Expr, on: Expr, on_index: bool, layouts: Mapping[str, Layout]) -> Read:
    if is_expr(on):
        return _computed_on(on, layouts)
    layout = layouts[frame._name]
    return frame, _computable(layout, layout.index if on_index else layout.fields_of(listed(on)))


def _values_of(expr: Expr, layouts: Mapping[str, Layout]) -> Collection[str]:
    layout = layouts.get(expr._name)
    return () if layout is None else layout.columns or layout.index


def _computed_on(expr: Expr, layouts: Mapping[str, Layout]) -> Read:
    fields = _values_of(expr, layouts)
    return expr, fields and _computable(layouts[expr._name], fields)


def _computable(layout: Layout, fields: Collection[str]) -> Collection[str]:
    if name := next(filter(layout.is_opaque, fields), None):
        raise Unknown(f'it computes with the Python objects in "{name}" behind a shuffle')
    return fields
