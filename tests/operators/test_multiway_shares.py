import math
from fractions import Fraction
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linprog

from mpcflow.operators.multiway.query import Query, exponents
from mpcflow.operators.multiway.shares import best_shares, expected_load


def query(text):
    return Query.of([list(atom) for atom in text.split()])


TRIANGLE, CYCLE4, CLIQUE4 = "ab bc ac", "ab bc cd ad", "ab ac ad bc bd cd"


@pytest.mark.parametrize(
    ("text", "tau", "rho", "psi"),
    [
        (TRIANGLE, "3/2", "3/2", "2"),
        (CYCLE4, "2", "2", "2"),
        ("ab bc cd de ae", "5/2", "5/2", "3"),
        ("ab bc cd", "2", "2", "2"),
        ("ab bc cd de", "2", "3", "3"),
        ("xa xb xc xd xe", "1", "5", "5"),
        (CLIQUE4, "2", "2", "3"),
        ("abc abd acd bcd", "4/3", "4/3", "2"),
    ],
)
def test_exponents_of_the_textbook_queries(text, tau, rho, psi):
    found = exponents(query(text))
    assert (found.tau, found.rho, found.psi) == (Fraction(tau), Fraction(rho), Fraction(psi))


def packing(atoms):
    incidence = [[x in atom for atom in atoms] for x in set().union(*atoms)]
    return -linprog([-1] * len(atoms), incidence, [1] * len(incidence)).fun


@given(st.lists(st.sets(st.sampled_from("abcde"), min_size=1, max_size=3), min_size=2, max_size=6))
def test_exponents_agree_with_a_linear_program(atoms):
    names = sorted(set().union(*atoms))
    cover = [[-(x in atom) for atom in atoms] for x in names]
    subsets = [set(kept) for n in range(len(names)) for kept in combinations(names, n + 1)]
    found = exponents(Query.of([sorted(atom) for atom in atoms]))
    assert found.tau == pytest.approx(packing(atoms))
    assert found.rho == pytest.approx(linprog([1] * len(atoms), cover, [-1] * len(names)).fun)
    residuals = ([atom & kept for atom in atoms if atom & kept] for kept in subsets)
    assert found.psi == pytest.approx(max(map(packing, residuals)))


@pytest.mark.parametrize(
    ("text", "p", "load"),
    [
        (TRIANGLE, 8, 3 / 4),
        (TRIANGLE, 15, 7 / 12),
        (TRIANGLE, 63, 1 / 5),
        (TRIANGLE, 64, 3 / 16),
        (CYCLE4, 256, 1 / 4),
        (CLIQUE4, 64, 13 / 16),
        ("ab bc cd de ef fg gh ah", 10_000, 8 / 10),
        ("ab bc cd de ef fg gh hi ij jk kl al", 4096, 12 / 4),
    ],
)
def test_known_best_loads(text, p, load):
    axes = query(text).axes
    shares = best_shares(axes, (1.0,) * len(axes), p)
    assert math.prod(shares) <= p
    assert expected_load(axes, [1] * len(axes), shares) == pytest.approx(load)


def every_grid(axes, p):
    grids = np.ones((1, 0), np.int64)
    for _ in range(axes):
        room = p // grids.prod(axis=1)
        shares = np.arange(room.sum()) - np.repeat(np.cumsum(room) - room, room) + 1
        grids = np.column_stack([np.repeat(grids, room, axis=0), shares])
    return grids


@pytest.mark.parametrize(
    ("text", "p"), [(TRIANGLE, 1000), (CLIQUE4, 300), ("ab bc cd de ef fg gh ah ae", 700)]
)
def test_no_grid_is_better_for_unequal_sizes(text, p):
    joined = query(text)
    grids = every_grid(len(joined.variables), p)
    for seed in range(4):
        sizes = tuple(10 ** np.random.default_rng(seed).uniform(4, 6, len(joined.atoms)))
        pairs = zip(joined.atoms, sizes, strict=True)
        least = sum(size / grids[:, atom].prod(axis=1) for atom, size in pairs).min()
        shares = best_shares(joined.axes, sizes, p)
        assert expected_load(joined.axes, sizes, shares) == pytest.approx(least)


def test_of_equal_grids_the_most_even_is_taken():
    assert best_shares(query(CYCLE4).axes, (1.0,) * 4, 256)[:4] == (4, 4, 4, 4)


@pytest.mark.parametrize(
    ("text", "acyclic"),
    [("ab bc cd", True), ("ab cd", True), ("ab bc ac abc", True), (TRIANGLE, False)],
)
def test_only_an_acyclic_query_has_a_join_tree(text, acyclic):
    assert (query(text).join_tree([1] * 4) is not None) == acyclic
