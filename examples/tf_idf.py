"""tf-idf from declared functions: a word's count in a document, times log(N / its documents).

Two rounds. For T pairs of a document and a word, among W words, counting the documents of each
word has L = O(min(T/p, W + p)). Joining the counts back has L = W by a broadcast, or by a hash
O(T/p) plus the documents of the commonest word. The planner takes the lower.
"""

from collections import Counter

import numpy as np
import pyarrow as pa

import mpcflow as mf

DOCUMENTS = 3000

rng = np.random.default_rng(0)
texts = [" ".join(f"w{n}" for n in rng.zipf(1.3, 40) % 2000) for _ in range(DOCUMENTS)]
documents = mf.from_data({"doc": np.arange(DOCUMENTS), "text": texts})


def count_words(documents: list[dict]) -> list[dict]:
    return [
        {"doc": document["doc"], "word": word, "tf": count}
        for document in documents
        for word, count in Counter(document["text"].split()).items()
    ]


def add_up(part: pa.Table) -> dict[str, pa.ChunkedArray]:
    totals = part.group_by("word", use_threads=False).aggregate([("df", "sum")])
    return {"word": totals["word"], "df": totals["df_sum"]}


def score(terms: pa.Table, counts: pa.Table) -> pa.Table:
    met = terms.join(counts, "word", join_type="inner", use_threads=False)
    scores = met["tf"].to_numpy() * np.log(DOCUMENTS / met["df"].to_numpy())
    return met.select(["doc", "word"]).append_column("tf_idf", pa.array(scores))


def look_up(context, terms: mf.Flow, counts: mf.Flow) -> dict[str, mf.Flow]:
    placed = {
        "hash": (terms.shuffle("word", name="terms"), counts),
        "broadcast": (terms, counts.shuffle(mf.Broadcast(), name="counts")),
    }
    return {
        name: left.map_partitions(score, right, keeps=["doc", "word"], rows=mf.pairs(on="word"))
        for name, (left, right) in placed.items()
    }


terms = documents.map_partitions(
    count_words, format="rows", reads=["text"], keeps=["doc"], rows="each"
)
by_word = {"reads": ["df"], "keeps": ["word"], "rows": mf.per_group("word")}
counts = (
    terms.with_columns(df=1)
    .map_partitions(add_up, **by_word)
    .shuffle("word", name="words", bound=lambda IN, p: IN / p)
    .map_partitions(add_up, **by_word)
)
flow = mf.defer(look_up, terms, counts)

if __name__ == "__main__":
    plan = flow.plan(p=16)
    print(plan)
    run = plan.run()
    print(run.report)
    print(run.flow.top_k(5, "tf_idf").collect(p=16))
