"""Checks of what senders hold, before any inbox is built."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

import numpy as np

from mpcflow.base.budget import Budget
from mpcflow.runtime.metering.meter import Receipt
from mpcflow.runtime.task.failures import Overloaded, When
from mpcflow.runtime.task.quota import Quota


def check_quota(receipts: Sequence[Receipt], quota: Quota) -> None:
    """Raise if the senders of a broadcast together hold more than a worker may take."""
    quota.take(sum(int(receipt.sent.bytes[0]) for receipt in receipts if receipt.sent))


def check_budget(
    receipts: Sequence[Receipt],
    stages: Sequence[str],
    budget: Budget,
    when: When,
    refusal: type[Overloaded],
) -> None:
    """Raise the `refusal` if what the senders hold for any server is over the budget."""
    loads: dict[str, np.ndarray] = {}
    for stage, receipt in zip(stages, receipts, strict=True):
        assert receipt.sent is not None
        loads[stage] = loads.get(stage, 0) + receipt.sent.of(budget.unit)
    total = np.sum(list(loads.values()), axis=0)
    server = int(total.argmax())
    if total[server] <= budget.limit:
        return
    keys: Counter[tuple[str, tuple[object, ...]]] = Counter()
    for stage, receipt in zip(stages, receipts, strict=True):
        keys.update({(stage, key): rows for key, to, rows in receipt.frequent if to == server})
    raise refusal(
        server,
        {stage: int(load[server]) for stage, load in loads.items()},
        [(stage, key, rows) for (stage, key), rows in keys.most_common(3)],
        when,
    )
