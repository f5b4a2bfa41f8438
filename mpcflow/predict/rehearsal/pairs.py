"""Counting the pairs of a join from its inputs, without building them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from mpcflow.compute.grouping.keys import KeyIndex
from mpcflow.compute.key_types import comparable
from mpcflow.predict.estimators.heavy import key_values
from mpcflow.predict.forecast import HeavyKey, Pairing


def count_pairs(sides: Sequence[Sequence[pa.Table]], on: Sequence[Sequence[str]]) -> Pairing:
    """The pairs with equal keys on each server's part of the two `sides`. A null has none."""
    inbox = max(len(part) for side in sides for part in side)
    if not all(on):
        return Pairing(sum(len(a) * len(b) for a, b in zip(*sides, strict=True)), inbox)
    # The index of a broadcast serves every server.
    built = 0 if sides[0][0] is sides[0][-1] and len(sides[0]) > 1 else 1
    total, top, indexed = 0, None, None
    for server, (own, other) in enumerate(zip(sides[built], sides[1 - built], strict=True)):
        if not (own.num_rows and other.num_rows):
            continue
        keys, probe = comparable(own.select(on[built]), other.select(on[1 - built]))
        if own is not indexed:
            indexed, index = own, KeyIndex(keys)
            sizes = np.bincount(index.codes)
        codes = index.find(probe, nulls_equal=False)
        pairs = sizes * np.bincount(codes[codes >= 0], minlength=len(sizes))
        total, most = total + int(pairs.sum()), int(pairs.argmax())
        if pairs[most] > (top.rows if top else 0):
            (key,) = key_values(own.select(on[built]).slice(index.first[most], 1))
            top = HeavyKey(key, int(pairs[most]), server)
    return Pairing(total, inbox, top)
