"""The algorithms against which the estimators were developed."""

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


def list_ranking(inputs, *, loop):
    """Pointer jumping (Wyllie, 1979): ask the successor's server for its successor."""
    order = inputs.rng.permutation(inputs.rows)
    links = {"id": order, "next": np.append(order[1:], order[-1]), "rank": np.ones_like(order)}

    def ask(nodes):
        return {"at": nodes["next"], "asker": nodes["id"], "rank": nodes["rank"]}

    def answer(asked, nodes):
        i, j = matches(asked["at"], nodes["id"])
        rank = asked["rank"][i] + nodes["rank"][j]
        return {"id": asked["asker"][i], "next": nodes["next"][j], "rank": rank}

    def jump(nodes):
        asked = local(ask, nodes).shuffle("at", name="ask")
        return local(answer, asked, nodes).shuffle("id", name="answer")

    nodes = mf.from_data(rows_of(links, np.argsort(order))).shuffle("id", name="nodes")
    return repeated(jump, nodes, 4, loop=loop)


def pagerank(inputs, *, loop):
    """Brin and Page (1998), with a combiner before each shuffle."""
    vertices, edges = inputs.graph(10, 0.5)
    vertices, edges = vertices.shuffle("v", name="vertices"), edges.shuffle("src", name="edges")

    def spread(ranks, edges):
        i, j = matches(edges["src"], ranks["v"])
        shares = ranks["rank"][j] / np.bincount(j)[j]
        return dict(zip(("v", "share"), reduced(edges["dst"][i], shares), strict=True))

    def collect(shares, vertices):
        v = np.append(shares["v"], vertices["v"])
        v, total = reduced(v, np.append(shares["share"], np.zeros(len(vertices["v"]))))
        return {"v": v, "rank": 0.15 + 0.85 * total}

    def turn(ranks):
        return local(collect, local(spread, ranks, edges).shuffle("v", name="shares"), vertices)

    ranks = local(lambda part: {"v": part["v"], "rank": np.ones(len(part["v"]))}, vertices)
    ranks = repeated(turn, ranks, 4, loop=loop)
    best = local(lambda part: rows_of(part, np.argsort(-part["rank"])[:10]), ranks)
    return best.shuffle(mf.Gather(), name="best")


def breadth_first_search(inputs, *, loop):
    """From vertex 0, a level in each turn (Lin and Dyer, 2010)."""
    vertices, edges = inputs.graph(8, undirected=True)
    edges = edges.shuffle("src", name="edges")

    def expand(state, edges):
        return {"v": edges["dst"][np.isin(edges["src"], state["v"][state["new"]])]}

    def visit(state, reached):
        new = np.isin(state["v"], reached["v"]) & ~state["seen"]
        return {"v": state["v"], "seen": state["seen"] | new, "new": new}

    def level(state):
        return local(visit, state, local(expand, state, edges).shuffle("v", name="reached"))

    def finished(old, new):
        return is_empty(local(lambda state: rows_of(state, state["new"]), new))

    start = local(lambda part: {**part, "seen": part["v"] == 0, "new": part["v"] == 0}, vertices)
    start = start.shuffle("v", name="vertices")
    if loop:
        return start.iterate(level, max_turns=100, until=finished)
    return repeated(level, start, 5, loop=False)


def triangles(inputs):
    """NodeIterator (Suri and Vassilvitskii, 2011): send each wedge to the edge that closes it."""
    _, edges = inputs.graph(3, 0.3)

    def orient(part):
        ends = part["src"], part["dst"]
        return {"a": np.minimum(*ends), "b": np.maximum(*ends)}

    def wedges(part):
        i, j = matches(part["a"], part["a"])
        open_ends = {"a": part["b"][i], "b": part["b"][j], "apex": part["a"][i]}
        return rows_of(open_ends, open_ends["a"] < open_ends["b"])

    def close(wedges, edges):
        closed = np.isin(wedges["a"] << 32 | wedges["b"], edges["a"] << 32 | edges["b"])
        return {"triangles": [closed.sum()]}

    edges = local(orient, edges)
    asked = local(wedges, edges.shuffle("a", name="neighbours")).shuffle(["a", "b"], name="wedges")
    counts = local(close, asked, edges.shuffle(["a", "b"], name="edges"))
    return counts.shuffle(mf.Gather(), name="counts")


def tf_idf(inputs):
    """Salton and Buckley (1988), in three passes: terms, documents, and each one's best term."""

    def term_counts(part):
        pairs, counts = np.unique(part["doc"] << 32 | part["word"], return_counts=True)
        return {"doc": pairs >> 32, "word": pairs & 0xFFFFFFFF, "tf": counts}

    def weigh(part):
        _, which, documents = np.unique(part["word"], return_inverse=True, return_counts=True)
        return {"doc": part["doc"], "word": part["word"], "weight": part["tf"] / documents[which]}

    def best_term(part):
        order = np.lexsort((-part["weight"], part["doc"]))
        return rows_of(part, order[np.unique(part["doc"][order], return_index=True)[1]])

    terms = local(term_counts, inputs.words(50).shuffle("doc", name="documents"))
    weights = local(weigh, terms.shuffle("word", name="terms")).shuffle("doc", name="weights")
    return local(best_term, weights).shuffle("word", name="keywords")


def yannakakis(inputs):
    """Yannakakis (1981) for R(a, b), S(b, c), T(c, d): semi-joins up the chain, then joins."""
    n = inputs.rows // 3
    r, s, t = (
        mf.from_data({x: inputs.keys(n, n, 0.2), y: inputs.keys(n, n)})
        for x, y in ("ab", "bc", "cd")
    )

    def on(key, function, left, right):
        flows = (f.shuffle(key, name=f"{function.__name__}.{key}") for f in (left, right))
        return local(lambda left, right: function(left, right, key), *flows)

    def semi(left, right, key):
        return rows_of(left, np.isin(left[key], right[key]))

    def join(left, right, key):
        i, j = matches(left[key], right[key])
        return rows_of(left, i) | rows_of(right, j)

    s = on("c", semi, s, t)
    r = on("b", semi, r, s)
    return on("c", join, on("b", join, r, s), t).shuffle("d", name="result")


def selection(inputs, *, loop):
    """The median of medians (Blum et al., 1973) as pivot, dropping the side without the median."""
    values = mf.from_data({"x": inputs.rng.lognormal(size=inputs.rows)})

    def median(part):
        return {"x": np.sort(part["x"])[len(part["x"]) // 2 :][:1]}

    def keep_larger_side(part, medians, sides):
        low = part["x"] <= np.median(medians["x"]) if len(medians["x"]) else part["x"] < 0
        return rows_of(part, low if 2 * sides["low"].sum() >= sides["all"].sum() else ~low)

    def count(part, medians):
        low = (part["x"] <= np.median(medians["x"])).sum() if len(medians["x"]) else 0
        return {"low": [low], "all": [len(part["x"])]}

    def halve(values):
        medians = local(median, values).shuffle(mf.Broadcast(), name="medians", control=True)
        sides = local(count, values, medians).shuffle(mf.Broadcast(), name="sides", control=True)
        kept = local(keep_larger_side, values, medians, sides)
        return kept.shuffle(mf.RoundRobin(), name="balance")

    return repeated(halve, values, 5, loop=loop).shuffle(mf.Gather(), name="rest")


CASES = [
    *both_ways(list_ranking),
    *both_ways(pagerank),
    *both_ways(breadth_first_search),
    Case("triangles", triangles),
    Case("tf_idf", tf_idf),
    Case("yannakakis", yannakakis),
    *both_ways(selection),
]
