"""How many rows a pass draws of each node."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from mpcflow.physical.nodes import Node, Source
from mpcflow.predict.facts import Facts
from mpcflow.predict.passes.reservoir import Draw
from mpcflow.predict.properties.ancestry import LARGE, Ancestry
from mpcflow.predict.properties.columns import Needed, in_order
from mpcflow.predict.rules.rule import rule_of
from mpcflow.predict.sketch.sketch import CAP
from mpcflow.predict.sketching.statistics import Statistics

# The rows that the sketches of a long plan may have together.
_ALL_SKETCHES = 1 << 25
# Of a large input, one row in so many is drawn, so that sketching costs a small part of a run.
_ONE_IN = 512
# More servers have smaller shares, and it takes more rows to see a key that would fill one.
_EACH_SERVER = 1024


def rows_to_draw(rows: int, p: int) -> int:
    """The size of the samples that a scan takes from sources with so many `rows` in all."""
    return CAP if rows <= LARGE else min(CAP, max(CAP // 4, rows // _ONE_IN, _EACH_SERVER * p))


def draws_for(
    nodes: Iterable[Node], needed: Needed, statistics: Statistics, facts: Callable[[Node], Facts]
) -> dict[Node, Draw]:
    """The draws of `nodes`, which are among the `needed`, that would tell more than metadata."""
    ancestry, scanner = statistics.ancestry, statistics.scanner

    def is_known(node: Node) -> bool:
        large = isinstance(node, Source) and ancestry(node).source_rows > CAP
        return not needed[node] and large and facts(node).exact

    drawn = [node for node in nodes if not is_known(node)]
    most = max(CAP // 64, _ALL_SKETCHES // max(1, len(needed)))
    readers = frozenset().union(*(ancestry(node).readers for node in drawn))
    usual = rows_to_draw(sum(reader.estimated_rows for reader in readers), scanner.p)

    def draw(node: Node) -> Draw:
        own, rule = ancestry(node), rule_of(node)
        cap = CAP if own.statistic else min(most, CAP if own.source_rows <= CAP else usual)
        # Each task keeps up to `cap` rows. The ceiling bounds what they all return together.
        shrinks = rule.sample_by or rule.shrinks or own.statistic
        few = statistics.reach.get(node.step, 2 * _few_rows(own, facts(node))) / 2
        ceiling = 1.0 if shrinks else min(1.0, cap / max(few, 1))
        salt = salt_of(scanner.seed, node)
        return Draw(in_order(node, needed[node]), cap, salt, ceiling, rule.sample_by)

    return {node: draw(node) for node in drawn}


def salt_of(seed: int, node: Node, purpose: int = 0) -> int:
    """What makes a draw of `node` independent of the others."""
    return hash((seed, node.step, purpose)) % (1 << 31)


def _few_rows(ancestry: Ancestry, facts: Facts) -> float:
    """A low guess at a node's rows."""
    if not facts.total:
        return ancestry.source_rows / 32
    return facts.total if facts.full else facts.total / 2
