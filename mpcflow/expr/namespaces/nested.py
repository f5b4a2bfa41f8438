"""`expr.list` and `expr.struct`."""

from __future__ import annotations

from collections.abc import Callable

from mpcflow.expr.namespaces.base import E, Namespace, given, method


class ListMethods(Namespace[E]):
    """Functions of each row's list. Called, it is the aggregate that gives values as a list."""

    _prefix = "list"

    def __init__(self, apply: Callable[..., E], aggregate: Callable[[], E]) -> None:
        super().__init__(apply)
        self._aggregate = aggregate

    def __call__(self) -> E:
        return self._aggregate()

    len = method("len", "The number of items, nulls among them.")
    first = method("first", "The first item. Null if there is none.")
    last = method("last", "The last item. Null if there is none.")
    sum = method("sum", "The sum of the items that are not null.")
    mean = method("mean", "The mean of the items that are not null.")
    min = method("min", "The least item.")
    max = method("max", "The greatest item.")
    any = method("any", "Whether some item is true.")
    all = method("all", "Whether every item that is not null is true.")
    reverse = method("reverse", "The items from last to first.")
    drop_nulls = method("drop_nulls", "The items that are not null.")
    unique = method("unique", "The different items, null aside, in rising order.")
    n_unique = method("n_unique", "The number of different items, null aside.")

    def get(self, index: object, *, null_on_oob: bool = True) -> E:
        """The item at `index`, from 0, or from the end if negative. Null if there is none."""
        return self._call("get", index, null_on_oob=null_on_oob)

    def contains(self, item: object) -> E:
        """Whether some item equals `item`."""
        return self._call("contains", item)

    def join(self, separator: object, *, ignore_nulls: bool = True) -> E:
        """The items as one text, with `separator` between them."""
        return self._call("join", separator, ignore_nulls=ignore_nulls)

    def slice(self, offset: object, length: object = None) -> E:
        """`length` items, or all, from `offset`. A negative one counts from the end."""
        return self._call("slice", offset, *given(length))

    def head(self, n: object = 5) -> E:
        """The first `n` items."""
        return self._call("head", n)

    def tail(self, n: object = 5) -> E:
        """The last `n` items."""
        return self._call("tail", n)

    def sort(self, *, descending: bool = False, nulls_last: bool = True) -> E:
        """The items in order."""
        return self._call("sort", descending=descending, nulls_last=nulls_last)

    def concat(self, other: object) -> E:
        """The items, and then those of `other`. A null list has none."""
        return self._call("concat", other)


class StructMethods(Namespace[E]):
    """Functions of a struct."""

    def field(self, name: str) -> E:
        """The field called `name`."""
        return self._apply("struct.field", options=(name,))

    __getitem__ = field
