"""The loops of the worst-case-optimal join (generic join, over tries of dense codes).

All tries lie in two arrays. Node n has the value `codes[n]` and the children `first[n]` up to
`first[n + 1]`, in order of value; a leaf's children are the rows that have its key. A slot is
one level of one trie, and a row of `slots` holds the part of it that is in play.
"""

from __future__ import annotations

import numpy as np

from mpcflow.compute.jit.decorator import compiled
from mpcflow.operators.vectorised import spread, stable_order

# The columns of `slots`.
LOW, HIGH = 0, 1  # the nodes that agree with the variables bound so far
CURSOR = 2  # no node before it is needed again
MARKS = 3  # where the slot's part of `marks` starts; -1 if its nodes change too often to mark
MARKED = 4  # the LOW at which `marks` was filled
SEARCHES = 5  # made among these nodes, while they were not marked
SLOT_COLUMNS = 6

# The columns of `depths`, which has a row for each variable.
FIRST_MEMBER, END_MEMBER = 0, 1  # its slots, in `members`
SCRATCH = 2  # where its candidate values start in `codes`
NEXT, END = 3, 4  # the candidates that are yet to be bound
DEPTH_COLUMNS = 5

# What a search costs, in look-ups of a mark.
_SEARCH_COST = 32


def _plain_sort_rows(
    keys: np.ndarray, domain: int, rows: np.ndarray, spare: np.ndarray
) -> np.ndarray:
    """The rows (columns of `keys`) with no negative code, in order. Codes are below `domain`."""
    order = np.flatnonzero((keys >= 0).all(axis=0))
    for key in keys[::-1]:
        order = order[stable_order(key[order])]
    rows[: len(order)] = order
    return rows[: len(order)]


@compiled.instead_of(_plain_sort_rows)
def sort_rows(keys: np.ndarray, domain: int, rows: np.ndarray, spare: np.ndarray) -> np.ndarray:
    """One counting sort a level, to and fro between `rows` and `spare`."""
    places = np.zeros((len(keys), domain + 1), np.uint32)
    count = 0
    for i in range(keys.shape[1]):
        least = 0
        for level in range(len(keys)):
            least = min(least, keys[level, i])
        if least == 0:
            rows[count] = i
            count += 1
            for level in range(len(keys)):
                places[level, np.uint32(keys[level, i] + 1)] += 1
    for level in range(len(keys) - 1, -1, -1):
        key, place = keys[level].view(np.uint32), places[level]
        for code in range(domain):
            place[code + 1] += place[code]
        for row in rows[:count]:
            spare[place[key[row]]] = row
            place[key[row]] += 1
        rows, spare = spare, rows
    return rows[:count]


def _plain_build_trie(
    keys: np.ndarray, rows: np.ndarray, start: int, codes: np.ndarray, first: np.ndarray
) -> int:
    """Write the trie of the sorted `rows`, a level every len(rows) + 1 nodes from `start`.

    Gives the end of its first level.
    """
    opens = np.arange(len(rows) + 1) % max(1, len(rows)) == 0  # the rows that begin or end a node
    root_end, above = start, slice(0)
    for level, key in enumerate(keys):
        values, node = key.take(rows), start + level * (len(rows) + 1)
        opens[1:-1] |= values[1:] != values[:-1]
        cuts = np.flatnonzero(opens)
        first[above] = node + np.searchsorted(cuts, first[above])
        above = slice(node, node + len(cuts))
        codes[node : above.stop - 1], first[above] = values[cuts[:-1]], cuts
        root_end = root_end if level else above.stop - 1
    return root_end


@compiled.instead_of(_plain_build_trie)
def build_trie(
    keys: np.ndarray, rows: np.ndarray, start: int, codes: np.ndarray, first: np.ndarray
) -> int:
    opens = np.zeros(len(rows), np.bool_)  # the rows that begin a node
    opens[:1] = True
    root_end = parent = start
    for level in range(len(keys)):
        key, previous = keys[level], -1
        node = following = start + level * (len(rows) + 1)
        # Gathered in a loop of their own, the codes' cache misses overlap.
        gathered = codes[node : node + len(rows)]
        for i in range(len(rows)):
            gathered[i] = key[rows[i]]
        for i in range(len(rows)):
            code = gathered[i]
            if level and opens[i]:
                first[parent] = node
                parent += 1
            opens[i] |= code != previous
            codes[np.uint64(node)], first[np.uint64(node)], previous = code, i, code
            node += opens[i]
        first[node] = len(rows)
        if level:
            first[parent] = node
        else:
            root_end = node
        parent = following
    return root_end


@compiled
def walk(
    codes: np.ndarray,
    first: np.ndarray,
    marks: np.ndarray,
    slots: np.ndarray,
    members: np.ndarray,
    depths: np.ndarray,
    depth: int,
    row_slots: np.ndarray,
    found: np.ndarray,
) -> tuple[int, int]:
    """Bind the variables in turn, until `found[match, atom]` is full of ranges of rows.

    Begins with `depth` -1. Gives the number of matches, and the depth at which to go on.
    Its plain version is `FrontierWalk`, which keeps other state between batches.
    """
    # The steps are closures: numba would count references to each array that a call passes.
    # An unsigned index spares it the test for a negative one.
    u = np.uint64

    def seek(low: int, high: int, code: int) -> int:
        """The first node from `low` that is not below `code`, by galloping."""
        step = 1
        while low + step <= high and codes[u(low + step - 1)] < code:
            low += step
            step *= 2
        high = min(high, low + step - 1)
        while low < high:
            middle = (low + high) >> 1
            below = codes[u(middle)] < code
            low, high = (middle + 1 if below else low), (high if below else middle)
        return low

    def mark(slot: np.uint64, searches: int) -> None:
        """Mark the slot's nodes once searches have cost as much, so marking never dominates."""
        slots[slot, SEARCHES] += searches
        if slots[slot, SEARCHES] * _SEARCH_COST >= slots[slot, HIGH] - slots[slot, LOW]:
            for node in range(slots[slot, LOW], slots[slot, HIGH]):
                marks[u(slots[slot, MARKS] + codes[u(node)])] = node
            slots[slot, MARKED] = slots[slot, LOW]

    def keep(slot: np.uint64, begin: int, end: int, out: int) -> int:
        """Copy to `out` those of the codes from `begin` that the slot has. Gives their end."""
        low, high, at = slots[slot, LOW], slots[slot, HIGH], slots[slot, MARKS]
        if slots[slot, MARKED] == low:
            for i in range(begin, end):
                # A mark left from earlier lies outside these nodes, so none is ever cleared.
                if u(marks[u(at + codes[u(i)])] - low) < u(high - low):
                    codes[u(out)] = codes[u(i)]
                    out += 1
        else:
            for i in range(begin, end):
                low = seek(low, high, codes[u(i)])
                if low < high and codes[u(low)] == codes[u(i)]:
                    codes[u(out)] = codes[u(i)]
                    out += 1
        return out

    def intersect(depth: np.uint64) -> None:
        """Find the values that all the variable's slots have, in time that the smallest sets."""
        begin, end = depths[depth, FIRST_MEMBER], depths[depth, END_MEMBER]
        smallest = len(codes)
        for member in range(begin, end):
            slot = members[u(member)]
            smallest = min(smallest, slots[slot, HIGH] - slots[slot, LOW])
        scanned, cheapest = u(0), 1 << 62
        for member in range(begin, end):
            slot = members[u(member)]
            low = slots[slot, CURSOR] = slots[slot, LOW]
            if slots[slot, MARKS] >= 0 and slots[slot, MARKED] != low:
                mark(slot, smallest)
            cost = (slots[slot, HIGH] - low) * (_SEARCH_COST if slots[slot, MARKED] == low else 1)
            if cost < cheapest:
                scanned, cheapest = slot, cost
        low, high, out = slots[scanned, LOW], slots[scanned, HIGH], depths[depth, SCRATCH]
        for member in range(begin, end):
            if members[u(member)] != scanned:
                low, high = out, keep(members[u(member)], low, high, out)
        depths[depth, NEXT], depths[depth, END] = low, high

    def skip(depth: np.uint64) -> None:
        """Pass over candidates for which two slots of the next variable have no value in common.

        Most candidates of a cyclic query end so, and this loop is far tighter than binding them.
        """
        member = depths[depth + u(1), FIRST_MEMBER]
        one, other = members[u(member)], members[u(member + 1)]
        changing, steady = (one, other) if slots[one, MARKS] < 0 else (other, one)
        if slots[changing, MARKS] < 0 <= slots[steady, MARKS]:
            parent, low, at = changing - u(1), slots[steady, LOW], slots[steady, MARKS]
            if slots[steady, MARKED] == low and slots[parent, MARKED] == slots[parent, LOW]:
                size, above = slots[steady, HIGH] - low, slots[parent, MARKS]
                i, last = depths[depth, NEXT], depths[depth, END] - 1
                while i < last:
                    node = marks[u(above + codes[u(i)])]
                    child, end = u(first[u(node)]), u(first[u(node + 1)])
                    if end - child <= u(size * _SEARCH_COST):
                        while child < end and u(marks[u(at + codes[child])] - low) >= u(size):
                            child += u(1)
                    if child < end:
                        break
                    i += 1
                depths[depth, NEXT] = i

    def bind(depth: np.uint64) -> None:
        """Take the next candidate: each trie that holds the variable goes down a level."""
        code = codes[u(depths[depth, NEXT])]
        depths[depth, NEXT] += 1
        for member in range(depths[depth, FIRST_MEMBER], depths[depth, END_MEMBER]):
            slot = members[u(member)]
            if slots[slot, MARKED] == slots[slot, LOW]:
                node = marks[u(slots[slot, MARKS] + code)]
            else:
                node = seek(slots[slot, CURSOR], slots[slot, HIGH], code)
                slots[slot, CURSOR] = node + 1
            below = slot + u(1)
            slots[below, LOW], slots[below, HIGH] = first[u(node)], first[u(node + 1)]
            slots[below, SEARCHES] = 0

    count = 0
    while count < len(found):
        if depth >= 0:
            if depths[u(depth), NEXT] == depths[u(depth), END]:
                if depth == 0:
                    break
                depth -= 1
                continue
            if depth < len(depths) - 1:
                skip(u(depth))
            bind(u(depth))
        if depth < len(depths) - 1:
            depth += 1
            intersect(u(depth))
        else:
            for atom in range(len(row_slots)):
                found[count, atom, 0] = slots[row_slots[atom], LOW]
                found[count, atom, 1] = slots[row_slots[atom], HIGH]
            count += 1
    return count, depth


def _plain_combine(
    found: np.ndarray, match: int, offsets: np.ndarray, out: np.ndarray
) -> tuple[int, int]:
    """Fill `out[atom]` with every choice of one row from each range of each match, in turn.

    Goes on from `match` and the `offsets` in its ranges. Gives the rows written, and the match.
    """
    lows = found[match:, :, 0].astype(np.int64)
    sizes, done = found[match:, :, 1] - lows, 0
    for size, offset in zip(sizes[0].tolist(), offsets.tolist(), strict=True):
        done = done * size + offset
    # One more than fits tells where to go on. A whole product could overflow.
    room = out.shape[1] + 1
    choices = np.minimum(sizes.prod(axis=1, dtype=float), done + room).astype(np.int64)
    counts = np.diff(np.minimum(np.cumsum(choices) - done, room), prepend=0)
    matches, numbers = spread(np.zeros_like(counts), counts)
    numbers[: counts[0]] += done
    count = min(len(matches), out.shape[1])
    for atom in reversed(range(len(offsets))):
        numbers, within = np.divmod(numbers, sizes[:, atom][matches])
        out[atom, :count] = (lows[:, atom][matches] + within)[:count]
        offsets[atom] = within[count:].sum()
    return count, match + int(matches[count]) if count < len(matches) else len(found)


@compiled.instead_of(_plain_combine)
def combine(found: np.ndarray, match: int, offsets: np.ndarray, out: np.ndarray) -> tuple[int, int]:
    count = 0
    while match < len(found) and count < out.shape[1]:
        carry = True
        for atom in range(len(offsets) - 1, -1, -1):
            row = found[match, atom, 0] + offsets[atom]
            out[atom, count] = row
            if carry:
                carry = row + 1 == found[match, atom, 1]
                offsets[atom] = 0 if carry else offsets[atom] + 1
        match += carry
        count += 1
    return count, match
