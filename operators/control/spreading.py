"""Whether to gather an operator's samples on one server, or to spread them, in more rounds."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from mpcflow.logical.lowering import Size

# Samples are gathered while they are at most this many times the data load.
_TOLERATED = 2.5
# Spread stages have a load of about this many times p, however small the input.
_LEAST_LOAD = 4
# On so few servers, gathered samples outweigh only an input of some thousand rows.
_FEW_SERVERS = 16


def is_worth_spreading(
    p: int, sizes: Sequence[Size], samples: Callable[[float], float], copies: float = 1
) -> bool:
    """Whether more rounds would lower L, if a part of n rows gives `samples(n)` samples.

    The data round sends about so many `copies` of each row of inputs with these `sizes`.
    """
    known = [size.rows for size in sizes if size.rows is not None]
    gathered = p * sum(samples(rows / p) for rows in known)
    if len(known) < len(sizes):
        return p > _FEW_SERVERS
    return gathered > _TOLERATED * max(copies * sum(known) / p, _LEAST_LOAD * p)


def total_size(sizes: Sequence[Size]) -> Size:
    """The rows of a union."""
    known = [size.rows for size in sizes if size.rows is not None]
    return Size(sum(known)) if known and len(known) == len(sizes) else Size()
