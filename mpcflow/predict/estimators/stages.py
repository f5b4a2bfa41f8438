"""The sketch of a stage's inboxes: the real router sends the sketch's rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mpcflow.logical.schemas import traits_of
from mpcflow.physical.nodes import Shuffle
from mpcflow.physical.routers import Traits
from mpcflow.physical.routing import route
from mpcflow.predict.sketch.sketch import CAP, Sketch
from mpcflow.predict.sketch.spread import Spread
from mpcflow.predict.sketch.target import Target
from mpcflow.predict.sketch.uncertainty import Grade

# How far a layout that was made from the sketch may be from the run's.
_LAYOUT_ERROR = 0.1


def inboxes(target: Target, sketch: Sketch, *sides: Sketch) -> Sketch:
    """What each server receives of `sketch`."""
    assert isinstance(target.node, Shuffle)
    traits = traits_of(target.node, target.p)
    if traits.stays:
        return sketch.select(target.wanted)
    sketch = replace(sketch.on_every_server(), heavy=None)
    if traits.to_all or traits.to_one is not None:
        return _in_one_place(target, traits, sketch.uncovered())
    if not traits.even:
        sketch = sketch.acted_on()
    if any(side.uncertainty.grade is not Grade.LITERAL for side in sides):
        sketch = sketch.estimated(_LAYOUT_ERROR, sketch.uncertainty.why or "from a sample")
    if sketch.design.cover is not None:
        return _from_covered(target, traits, sketch, sides)
    if not traits.by_value and sketch.uncertainty.grade is not Grade.LITERAL:
        sketch = sketch.even.estimated(
            0, sketch.uncertainty.why or "the order of the rows is not known"
        )
    return _sent(target, traits, sketch, sides)


def _in_one_place(target: Target, traits: Traits, sketch: Sketch) -> Sketch:
    servers = np.full(len(sketch), traits.to_one or 0, np.int32)
    moved = replace(sketch.select(target.wanted), servers=servers, everywhere=traits.to_all)
    moved, before = moved.recounted(), sketch.spread
    if sketch.design.rate < 1 or moved.uncertainty.counted or not before.rows.any():
        return moved
    # With no folds to tell, the sum is as unsure as the heaviest sender's rows were.
    low, high = (moved.spread.high * end / before.rows.max() for end in (before.low, before.high))
    return replace(moved, spread=Spread(moved.spread.rows, low, high))


def _sent(target: Target, traits: Traits, sketch: Sketch, sides: Sequence[Sketch]) -> Sketch:
    if traits.copies:
        sketch = sketch.thinned(target.rng, 16 * CAP // traits.copies)
    rows, servers = _routes(target, traits, sketch, sides)
    whole = traits.keys if traits.by_value and traits.keys == sketch.design.whole else ()
    arrived = sketch.select(target.wanted).with_design(whole=whole).moved(servers, rows)
    if (
        not traits.by_value
        and sketch.design.rate >= 1
        and sketch.uncertainty.grade is Grade.ESTIMATE
    ):
        # Rows in another order would have gone elsewhere.
        arrived = arrived.recounted()
        spread, slack = arrived.spread, 3 * np.sqrt(arrived.spread.high)
        return replace(arrived, spread=Spread(spread.rows, spread.low - slack, spread.high + slack))
    arrived = arrived.recounted()
    if traits.copies and arrived.total and not arrived.uncertainty.counted:
        factor = sketch.total * traits.copies / arrived.total
        return replace(arrived, spread=arrived.spread * factor)
    return arrived


def _routes(
    target: Target, traits: Traits, sketch: Sketch, sides: Sequence[Sketch]
) -> tuple[np.ndarray, np.ndarray]:
    """Which of the sketch's rows go to which servers."""
    assert isinstance(target.node, Shuffle)
    any_sender = traits.by_value or (
        traits.deals and sketch.uncertainty.grade is Grade.ESTIMATE and not sketch.design.cover
    )
    at_once = any_sender and all(side.everywhere for side in sides)
    senders = [0] if at_once else np.flatnonzero(np.diff(sketch.starts)).tolist()
    rows, servers = [np.zeros(0, np.int64)], [np.zeros(0, np.int32)]
    for sender in senders if len(sketch) else ():
        part = sketch.table if at_once else sketch.part(sender)
        others = [side.part(sender) for side in sides]
        sent, to = route(target.node.router, part, target.server(sender), others)
        sent = np.arange(part.num_rows) if sent is None else sent.astype(np.int64)
        if np.any(sent[1:] < sent[:-1]):  # an inbox is in order of row
            order = np.argsort(sent, stable=True)
            sent, to = sent[order], to[order]
        rows.append(sent + sketch.starts[sender])
        servers.append(to)
    return np.concatenate(rows), np.concatenate(servers)


def _from_covered(
    target: Target, traits: Traits, sketch: Sketch, sides: Sequence[Sketch]
) -> Sketch:
    """Rows that stay on a covered server say that rows stay on the others, not that they come."""
    assert sketch.design.cover is not None
    rows, servers = _routes(target, traits, sketch, sides)
    senders = sketch.servers[rows]
    stays = senders == servers
    if len(rows) == len(sketch) and stays.all() and _is_telling(sketch):
        return sketch.select(target.wanted)
    share = _share_that_stays(sketch, senders, servers)
    if share < 0.1:
        spread_out = sketch.uncovered() if traits.by_value else sketch.even
        return _sent(target, traits, spread_out, sides)
    flat = sketch.uncovered().select(target.wanted)
    moving = flat.moved(servers[~stays], rows[~stays]).recounted().spread
    covered = sketch.design.cover.alone | sketch.design.cover.typical
    own = np.bincount(servers[stays], sketch.weights[rows[stays]], target.p)
    scaled = sketch.spread * share
    staying = replace(scaled, rows=np.where(covered, own, scaled.rows))
    return replace(flat.moved(servers, rows), spread=moving + staying).with_uncertainty(
        counted=False
    )


def _is_telling(sketch: Sketch) -> bool:
    """Whether rows staying where they are can be more than chance."""
    return len(sketch) > 4 or len(np.unique(sketch.servers)) > 1


def _share_that_stays(sketch: Sketch, senders: np.ndarray, servers: np.ndarray) -> float:
    """Of a typical server's rows, the share that goes to itself beyond what others send it."""
    held = np.diff(sketch.starts)
    own = np.bincount(servers[senders == servers], minlength=sketch.p)
    arriving = np.bincount(servers, minlength=sketch.p)
    elsewhere = np.maximum(1, len(sketch) - held)
    excess = own / np.maximum(1, held) - (arriving - own) / elsewhere
    if not held.any() or np.median(excess[held > 0]) < 0.1:
        return 0.0
    return float(np.median((own / np.maximum(1, held))[held > 0]))
