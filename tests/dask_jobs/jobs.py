"""Jobs as Dask's users write them, on skewed tables with keys of every kind."""

import dask.dataframe as dd
import numpy as np
import pandas as pd


class Tables:
    """Orders in 4 partitions and customers in 3, in memory and in files below `folder`."""

    def __init__(self, folder, rows=3000):
        rng, people = np.random.default_rng(7), rows // 10
        ids = rng.zipf(1.4, rows) % people
        orders = _with_keys(ids, rng).assign(
            amount=rng.random(rows).round(6) * 100,
            item=rng.integers(0, rows // 20, rows),
            note=["x" * (i % 40) for i in ids],
        )
        customers = _with_keys(np.arange(people), rng).assign(region=np.arange(people) ** 2 % 17)
        self.orders = dd.from_pandas(orders, npartitions=4)
        self.customers = dd.from_pandas(customers, npartitions=3)
        items = pd.DataFrame({"item": np.arange(rows // 20), "weight": np.arange(rows // 20) % 9})
        self.items = dd.from_pandas(items, npartitions=2)
        (folder / "orders").mkdir()
        for i, start in enumerate(range(0, rows, rows // 4)):
            orders[start : start + rows // 4].to_parquet(folder / "orders" / f"{i}.parquet")
        orders.to_csv(folder / "orders.csv", index=False)
        self.parquet = dd.read_parquet(folder / "orders")
        self.csv = dd.read_csv(
            folder / "orders.csv", blocksize=rows * 20, parse_dates=["day"], dtype={"code": float}
        )


def _with_keys(ids, rng):
    missing = rng.random(len(ids)) < 0.05
    return pd.DataFrame(
        {
            "id": ids,
            "score": np.where(missing, np.nan, ids / 4),
            "name": pd.Series([f"c{i}" for i in ids]).mask(missing),
            "tier": pd.Categorical([f"t{i % 11}" for i in ids]),
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(ids % 90, unit="D"),
            "code": pd.Series(ids, dtype="Int32").mask(missing),
        }
    )


def merged(t, on, *more, left=None, **options):
    keys = on if isinstance(on, list) else [on]
    left = t.orders if left is None else left
    right = t.customers[[*keys, "region"]]
    return left[[*keys, "amount", *more]].merge(right, on=on, **{"broadcast": False, **options})


def with_bucket(frame):
    return frame[frame.amount > 20].assign(bucket=lambda f: f.id % 13)


def largest(group):
    return group.nlargest(2, "amount")


# Every shuffle depends only on sources and row-wise steps.
FIRST = {
    "merge_on_integers": lambda t: merged(t, "id", "note"),
    "merge_on_floats": lambda t: merged(t, "score", how="left"),
    "merge_on_strings": lambda t: merged(t, "name", how="outer"),
    "merge_on_categories": lambda t: merged(t, "tier"),
    "merge_on_dates": lambda t: merged(t, "day", how="right"),
    "merge_on_nullable_integers": lambda t: merged(t, "code"),
    "merge_on_several_keys": lambda t: merged(t, ["name", "day"], npartitions=5),
    "merge_integers_with_floats": lambda t: t.orders[["id"]].merge(
        t.customers[["score", "region"]], left_on="id", right_on="score"
    ),
    "merge_on_an_index": lambda t: t.orders[["id", "amount"]].merge(
        t.customers[["region"]], left_on="id", right_index=True
    ),
    "semi_join": lambda t: t.orders[["id", "amount"]].merge(
        t.customers[t.customers.region < 5][["id"]], on="id", how="leftsemi"
    ),
    "merge_of_parquet": lambda t: merged(t, "id", left=t.parquet[t.parquet.amount > 50]),
    "merge_of_csv": lambda t: merged(t, "name", left=t.csv),
    "left_broadcast": lambda t: merged(t, "id", how="left", broadcast=True),
    "shuffle_to_fewer": lambda t: t.orders.shuffle("name", npartitions=3)[["amount"]],
    "shuffle_in_stages": lambda t: t.orders[["id"]].shuffle("id", npartitions=7, max_branch=2),
    "shuffle_by_a_series": lambda t: t.orders.shuffle(t.orders.id % 5),
    "shuffle_behind_a_function": lambda t: t.csv.map_partitions(with_bucket).shuffle("bucket"),
    "groupby_agg": lambda t: t.parquet.groupby(["tier", "day"], observed=True).agg(
        {"amount": ["mean", "max"]}, split_out=4
    ),
    "groupby_apply": lambda t: (
        t.orders[["id", "amount"]].groupby("id")[["amount"]].apply(largest, meta={"amount": float})
    ),
    "groupby_transform": lambda t: t.orders.groupby("tier", observed=True).amount.transform(
        "mean", meta=("amount", float)
    ),
    "drop_duplicates": lambda t: t.orders.drop_duplicates(subset=["id", "item"]),
    "set_index": lambda t: t.orders.set_index("day"),
    "sort_values": lambda t: t.parquet.sort_values("id", ascending=False),
}


def filtered_between(t):
    first = merged(t, "id", "item").rename(columns={"region": "area"})
    return first[first.area.isin([1, 2, 4]) & (first.amount > 10)].merge(t.items, on="item")


def large_totals(t):
    totals = t.orders.groupby("id").amount.sum(split_out=3).reset_index()
    return totals[totals.amount > 60].merge(t.customers[["id", "region"]], on="id")


# Some shuffles follow others.
LATER = {
    "filter_between_merges": filtered_between,
    "merge_then_groupby": lambda t: (
        merged(t, "id", "item").groupby("item").amount.mean(split_out=3)
    ),
    "merge_then_function": lambda t: merged(t, "id").map_partitions(with_bucket).shuffle("bucket"),
    "merge_then_sort": lambda t: merged(t, "id").sort_values("amount"),
    "merge_then_drop_duplicates": lambda t: merged(t, "id", "item").drop_duplicates(
        ["item", "region"]
    ),
    "totals_then_merge": large_totals,
    "counts_in_one_partition": lambda t: t.orders[["id", "amount"]].merge(
        t.orders.groupby("id").item.count().reset_index(), on="id"
    ),
    "indexes_then_join": lambda t: (
        t.orders[["id", "amount"]].set_index("id").join(t.customers.set_index("id")[["region"]])
    ),
    "concat_then_shuffle": lambda t: dd.concat(
        [merged(t, "id")[["region", "id"]], t.customers[["region", "id"]]]
    ).shuffle("region"),
}
