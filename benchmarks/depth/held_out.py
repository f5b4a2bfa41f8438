"""Algorithms that were written after the estimators were finished.

They showed two faults that were then mended: docs/prediction.md has the figures from before.
"""

import numpy as np

import mpcflow as mf
from benchmarks.depth.tools import (
    Case,
    both_ways,
    is_empty,
    local,
    matches,
    reduced,
    repeated,
    rows_of,
)

_MIXER = 0x9E3779B1


def label_propagation(inputs, *, loop):
    """Hash-Min (Kang et al., 2009): each vertex takes the least label among its neighbours."""
    vertices, edges = inputs.graph(6, 0.3, undirected=True)
    edges = edges.shuffle("src", name="edges")

    def tell(labels, edges):
        i, j = matches(edges["src"], labels["v"])
        return {"v": edges["dst"][i], "label": labels["label"][j]}

    def least(labels, told):
        v, label = (np.append(labels[name], told[name]) for name in ("v", "label"))
        return dict(zip(("v", "label"), reduced(v, label, np.minimum), strict=True))

    def turn(labels):
        return local(least, labels, local(tell, labels, edges).shuffle("v", name="told"))

    labels = local(lambda part: {"v": part["v"], "label": part["v"]}, vertices.shuffle("v"))
    return repeated(turn, labels, 3, loop=loop)


def independent_set(inputs):
    """Luby (1986): a vertex that beats its neighbours joins, and leaves the graph with them."""
    _, edges = inputs.graph(4, undirected=True)

    def beaten(edges, server):
        own, other = ((edges[end] + server.turn) * _MIXER % 2**31 for end in ("src", "dst"))
        won = ~np.isin(edges["src"], edges["src"][other < own])
        return {"v": np.unique(np.append(edges["src"][won], edges["dst"][won]))}

    def drop_and_turn_round(edges, gone):
        kept = rows_of(edges, ~np.isin(edges["src"], gone["v"]))
        return {"src": kept["dst"], "dst": kept["src"]}

    def turn(edges):
        gone = local(beaten, edges).shuffle("v", name="gone")
        half = local(drop_and_turn_round, edges, gone).shuffle("src", name="half")
        return local(drop_and_turn_round, half, gone).shuffle("src", name="left")

    edges = edges.shuffle("src", name="edges")
    return edges.iterate(turn, max_turns=50, until=lambda old, new: is_empty(new))


def k_core(inputs, *, loop):
    """Peeling (Montresor et al., 2013): drop the vertices with under three neighbours."""
    _, edges = inputs.graph(6, 0.4, undirected=True)

    def peel(edges):
        _, which, degrees = np.unique(edges["src"], return_inverse=True, return_counts=True)
        kept = rows_of(edges, degrees[which] >= 3)
        return {"src": kept["dst"], "dst": kept["src"]}

    def turn(edges):
        return local(peel, edges).shuffle("src", name="peeled")

    return repeated(turn, edges.shuffle("src", name="edges"), 4, loop=loop)


def near_duplicates(inputs):
    """MinHash with banding (Broder, 1997): documents that share a band are candidates."""

    def bands(part):
        hashes = [(part["word"] + salt) * (_MIXER + 2 * salt) % 2**20 for salt in range(1, 7)]
        docs, least = zip(*(reduced(part["doc"], h, np.minimum) for h in hashes), strict=True)
        keys = [least[i] << 40 | least[i + 1] << 20 | least[i + 2] for i in (0, 3)]
        return {"doc": np.tile(docs[0], 2), "band": np.concatenate(keys)}

    def candidates(part):
        first = np.unique(part["band"], return_index=True)[1]
        i, j = matches(part["band"], part["band"][first])
        pairs = {"doc": part["doc"][i], "like": part["doc"][first][j]}
        return rows_of(pairs, pairs["doc"] != pairs["like"])

    def earliest(part):
        return dict(zip(part, reduced(part["doc"], part["like"], np.minimum), strict=True))

    banded = local(bands, inputs.words(5).shuffle("doc", name="documents"))
    pairs = local(candidates, banded.shuffle("band", name="bands")).shuffle("doc", name="pairs")
    return local(earliest, pairs).shuffle("like", name="clusters")


def word_pairs(inputs):
    """The "pairs" pattern (Lin and Dyer, 2010): how often two words share a document."""

    def pairs(part):
        i, j = matches(part["doc"], part["doc"])
        keys = (part["word"][i] << 32 | part["word"][j])[part["word"][i] < part["word"][j]]
        return dict(zip(("pair", "n"), np.unique(keys, return_counts=True), strict=True))

    def totals(part):
        pair, n = reduced(part["pair"], part["n"])
        return {"word": pair >> 32, "n": n}

    def marginals(part):
        return dict(zip(part, reduced(part["word"], part["n"]), strict=True))

    counted = local(pairs, inputs.words(2).shuffle("doc", name="documents"))
    by_word = local(totals, counted.shuffle("pair", name="pairs")).shuffle("word", name="words")
    return local(marginals, by_word).shuffle(mf.RoundRobin(), name="marginals")


def sort_merge_join(inputs):
    """Regular sampling (Shi and Schaeffer, 1992) cuts both sides into ranges, which are joined."""
    n = inputs.rows // 2
    left, right = (
        mf.from_data({"k": inputs.keys(n, n, 0.3), x: inputs.keys(n, n // 4)}) for x in "ab"
    )

    def regular_sample(part, server):
        return {"k": np.sort(part["k"])[:: max(1, len(part["k"]) // server.count)]}

    def to_ranges(part, samples, server):
        splitters = np.sort(samples["k"])[
            len(samples["k"]) * np.arange(1, server.count) // server.count
        ]
        return part | {"to": np.searchsorted(splitters, part["k"])}

    def join(left, right):
        i, j = matches(left["k"], right["k"])
        return {"a": left["a"][i], "b": right["b"][j]}

    def counts(part):
        return dict(zip(("a", "n"), np.unique(part["a"], return_counts=True), strict=True))

    samples = local(regular_sample, left).shuffle(mf.Broadcast(), name="samples", control=True)
    sides = (local(to_ranges, f, samples).shuffle(mf.To("to"), name="range") for f in (left, right))
    return local(counts, local(join, *sides).shuffle("a", name="joined")).shuffle(
        "n", name="counts"
    )


def k_means(inputs, *, loop):
    """Lloyd (1982), with combiners: only the centres and their partial sums move."""
    points = mf.from_data({"x": inputs.rng.lognormal(size=inputs.rows)})

    def partial_sums(centres, points):
        ordered = np.sort(centres["x"])
        nearest = np.searchsorted((ordered[1:] + ordered[:-1]) / 2, points["x"])
        n = np.bincount(nearest)
        return rows_of(
            {"c": np.arange(len(n)), "n": n, "x": np.bincount(nearest, points["x"])}, n > 0
        )

    def means(sums):
        return {"x": reduced(sums["c"], sums["x"])[1] / reduced(sums["c"], sums["n"])[1]}

    def turn(centres):
        everywhere = centres.shuffle(mf.Broadcast(), name="centres", control=True)
        return local(means, local(partial_sums, everywhere, points).shuffle("c", name="sums"))

    return repeated(turn, mf.from_data({"x": np.linspace(0.1, 6, 64)}), 4, loop=loop)


CASES = [
    *both_ways(label_propagation),
    Case("independent_set", independent_set),
    *both_ways(k_core),
    Case("near_duplicates", near_duplicates),
    Case("word_pairs", word_pairs),
    Case("sort_merge_join", sort_merge_join),
    *both_ways(k_means),
]
