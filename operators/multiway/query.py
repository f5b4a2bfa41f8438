"""A natural join as a hypergraph, and the numbers by which theory measures it."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache
from itertools import combinations

# ψ* is a maximum over all sets of variables, so it is not worked out for more than this many.
_MOST_VARIABLES = 14

Edges = tuple[frozenset[int], ...]


@dataclass(frozen=True)
class Query:
    """Each input is an atom, which holds some of the variables.

    A variable is the columns that the same two or more inputs share: together they are one key.
    """

    variables: tuple[tuple[str, ...], ...]
    atoms: tuple[tuple[int, ...], ...]
    has_payload: tuple[bool, ...]

    @classmethod
    def of(cls, inputs: Sequence[Sequence[str]]) -> Query:
        """The natural join of inputs with these column names."""
        shared: dict[tuple[int, ...], list[str]] = {}
        for name in dict.fromkeys(name for names in inputs for name in names):
            holders = tuple(i for i, names in enumerate(inputs) if name in names)
            shared.setdefault(holders, []).append(name)
        keys = [holders for holders in shared if len(holders) > 1]
        return cls(
            tuple(tuple(shared[holders]) for holders in keys),
            tuple(tuple(v for v, key in enumerate(keys) if i in key) for i in range(len(inputs))),
            tuple((i,) in shared for i in range(len(inputs))),
        )

    def keys(self, atom: int) -> list[str]:
        """The columns that the atom is joined on."""
        return [name for variable in self.atoms[atom] for name in self.variables[variable]]

    def holders(self, variable: int) -> list[int]:
        """The atoms that hold the variable."""
        return [atom for atom, held in enumerate(self.atoms) if variable in held]

    @property
    def axes(self) -> tuple[tuple[int, ...], ...]:
        """For each atom, the axes of a grid along which it is split rather than copied.

        These are its variables, and after all variables one of its own, which deals out its rows.
        """
        return tuple((*held, len(self.variables) + atom) for atom, held in enumerate(self.atoms))

    def join_tree(self, sizes: Sequence[float]) -> list[tuple[int, int]] | None:
        """(child, parent) pairs, leaves first, with large atoms near the root. None if cyclic."""
        left = sorted(range(len(self.atoms)), key=lambda atom: (sizes[atom], -atom))
        tree = []
        while len(left) > 1:
            ears = ((atom, other) for atom in left for other in left if atom != other)
            ear = next((pair for pair in ears if self._covers(*pair, left)), None)
            if ear is None:
                return None
            tree.append(ear)
            left.remove(ear[0])
        return tree

    def _covers(self, child: int, parent: int, atoms: Collection[int]) -> bool:
        elsewhere = {variable for atom in atoms if atom != child for variable in self.atoms[atom]}
        return elsewhere.intersection(self.atoms[child]) <= set(self.atoms[parent])


@dataclass(frozen=True)
class Exponents:
    """The x in a load of N / p^(1/x), for inputs of N rows each."""

    tau: Fraction  # one round without skew: the largest fractional edge packing
    rho: Fraction  # the worst case for any number of rounds: the least fractional edge cover
    psi: Fraction | None  # one round with any skew: the largest τ* of a residual query


@lru_cache(maxsize=64)
def exponents(query: Query) -> Exponents:
    """τ*, ρ* and ψ*. An atom's payload counts as one more variable."""
    edges = tuple(
        frozenset(axes if payload else axes[:-1])
        for axes, payload in zip(query.axes, query.has_payload, strict=True)
    )
    vertices = sorted(frozenset().union(*edges))
    # By duality, the least edge cover weighs as much as the largest packing of vertices.
    rho = _maximise([[vertex in edge for vertex in vertices] for edge in edges])
    psi = _quasi_packing(edges, vertices) if len(vertices) <= _MOST_VARIABLES else None
    return Exponents(_packing(edges), rho, psi)


def _packing(edges: Collection[frozenset[int]]) -> Fraction:
    vertices = sorted(frozenset().union(*edges))
    return _maximise([[vertex in edge for edge in edges] for vertex in vertices])


def _quasi_packing(edges: Edges, vertices: Sequence[int]) -> Fraction:
    best = Fraction(0)
    for count in range(len(vertices), 0, -1):
        for kept in map(frozenset, combinations(vertices, count)):
            residual = {edge & kept for edge in edges} - {frozenset()}
            alone = frozenset().union(*(edge for edge in residual if len(edge) == 1))
            rest = [edge for edge in residual if not edge & alone]
            # Each edge of the rest weighs at most 1, and uses up two vertices or more.
            most = len(alone) + min(len(rest), len(frozenset().union(*rest)) / 2)
            if most > best:
                best = max(best, len(alone) + _packing(rest))
    return best


def _maximise(constraints: Sequence[Sequence[bool]]) -> Fraction:
    """The largest sum of x ≥ 0 with constraints · x ≤ 1: the simplex method, by Bland's rule."""
    if not constraints:
        return Fraction(0)
    count, width = len(constraints), len(constraints[0])
    rows = [
        [Fraction(entry) for entry in (*row, *(i == j for j in range(count)), 1)]
        for i, row in enumerate(constraints)
    ]
    costs = [Fraction(-1)] * width + [Fraction(0)] * (count + 1)
    basis = list(range(width, width + count))
    while (enters := next((j for j, cost in enumerate(costs) if cost < 0), None)) is not None:
        *_, leaves = min(
            (row[-1] / row[enters], basis[i], i) for i, row in enumerate(rows) if row[enters] > 0
        )
        pivot = [entry / rows[leaves][enters] for entry in rows[leaves]]
        for row in (*rows, costs):
            if factor := row[enters]:
                row[:] = [entry - factor * step for entry, step in zip(row, pivot, strict=True)]
        rows[leaves], basis[leaves] = pivot, enters
    return costs[-1]
