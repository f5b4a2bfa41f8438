"""A hash join from the two primitives. One round; L = IN/p if no key is heavy."""

import numpy as np
import pyarrow as pa

import mpcflow as mf

rng = np.random.default_rng(0)
customers = mf.from_data({"customer": np.arange(20_000), "age": rng.integers(18, 90, 20_000)})
orders = mf.from_data(
    {"customer": rng.integers(0, 25_000, 100_000), "cents": rng.integers(1, 10_000, 100_000)}
)


def join_here(orders: pa.Table, customers: pa.Table) -> pa.Table:
    # With threads, Arrow would give the rows in another order each time.
    return orders.join(customers, "customer", join_type="inner", use_threads=False)


# Equal keys meet on one server. Neither shuffle needs the other, so they share a round.
flow = orders.shuffle("customer", name="orders").map_partitions(
    join_here, customers.shuffle("customer", name="customers")
)

if __name__ == "__main__":
    plan = flow.plan(p=16)
    print(plan)
    run = plan.run()
    print(run.report)
    print(run.to_arrow())
