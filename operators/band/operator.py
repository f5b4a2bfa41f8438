"""The band join: all pairs of rows whose keys are within a distance of each other."""

from __future__ import annotations

from datetime import timedelta
from decimal import Decimal

from mpcflow.logical import nodes
from mpcflow.logical.join_terms import LEFT, RIGHT
from mpcflow.logical.lowering import Algorithm, Context
from mpcflow.logical.verbs.relation import R, Relation, apply, lowers
from mpcflow.operators.band.keys import Band, check_arguments
from mpcflow.operators.band.local import LocalBandJoin
from mpcflow.operators.band.strips import Strips, strips_of
from mpcflow.operators.join.skew import OUTPUT_OPTIMAL


@nodes.node
class BandJoin(nodes.Operator):
    name = "band_join"
    keys: tuple[str, str]
    within: float | Decimal | timedelta


def band_join(
    left: R, right: Relation, *, left_on: str, right_on: str, within: float | Decimal | timedelta
) -> R:
    """Pair the rows for which |`left_on` - `right_on`| ≤ `within`.

    Keys are numbers, or dates, times, timestamps or durations with a `timedelta` (for dates,
    also a number of days). Null, NaN and infinite keys match nothing. A right column whose name
    the left side has too gets the suffix "_right".

    Control rounds cut the left keys into strips, each with a grid of servers to fit its
    input and output. One data round follows, with L about IN/p + √(OUT/p).
    """
    check_arguments(left_on, right_on, within)
    return apply(BandJoin, left, right, keys=(left_on, right_on), within=within)


@lowers(BandJoin)
def _band_join(node: BandJoin, context: Context, left: Relation, right: Relation) -> Algorithm:
    band = Band.of(node.keys, node.within, left.schema, right.schema)
    strips = strips_of(left, right, band, context.p, context.size(left), context.size(right))
    kernel = LocalBandJoin.of(band, left.schema, right.schema)
    left = left.shuffle(Strips(band, LEFT), strips, name="band_join.left")
    right = right.shuffle(Strips(band, RIGHT), strips, name="band_join.right")
    return Algorithm("strips", left.map_partitions(kernel, right), OUTPUT_OPTIMAL)
