"""How a stage's parcels get from the tasks that send them to the tasks that receive them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from dask.task_spec import List, Task, TaskRef

from mpcflow.logical.schemas import traits_of
from mpcflow.physical.nodes import Shuffle
from mpcflow.physical.routers import Traits
from mpcflow.runtime.deployment import Deployment
from mpcflow.runtime.executors.executor import Key
from mpcflow.runtime.layout import Layout
from mpcflow.runtime.task.inputs import parcel_for


def is_for_p2p(stage: Shuffle, layout: Layout) -> bool:
    """Whether the stage's rows should wait on disk, where there is a P2P shuffle."""
    large = layout.many or (layout.spills and not stage.control)
    return large and _is_all_to_all(traits_of(stage, layout.bounds[-1]))


def _is_all_to_all(traits: Traits) -> bool:
    return not (traits.stays or traits.to_all or traits.to_one is not None)


class Exchange:
    """The exchange of `stage`, whose senders are the tasks called `name`."""

    def __init__(self, deployment: Deployment, stage: Shuffle, name: str) -> None:
        self._deployment, self.name = deployment, name
        self.traits = traits = traits_of(stage, deployment.p)
        self.through_p2p = is_for_p2p(stage, deployment.layout) and deployment.executor.has_p2p
        # A broadcast that may be large is weighed before any worker fetches it.
        self.is_weighed = deployment.layout.spills and traits.to_all

    def senders(self, group: int) -> Sequence[int]:
        """The groups that `group` receives from."""
        layout, to_one = self._deployment.layout, self.traits.to_one
        if self.traits.stays:
            return [group]
        return layout.groups if to_one is None or to_one in layout.servers(group) else []

    def parcels(self, group: int, tasks: dict[Key, Any]) -> list[TaskRef]:
        """What the receiving task of `group` is handed. Any tasks between go into `tasks`."""
        senders = self.senders(group)
        if self.through_p2p:
            from mpcflow.runtime.exchange import p2p

            return [p2p.barrier(self.name, senders, tasks)]
        if _is_all_to_all(self.traits) and not self._deployment.executor.shares_memory:
            keys = [(f"split-shuffle-{self.name}", sender, group) for sender in senders]
            for key in keys:
                tasks[key] = Task(key, parcel_for, TaskRef((self.name, key[1])), group)
            return list(map(TaskRef, keys))
        if len(senders) > 1 and self._deployment.layout.many:  # one hub, not an edge for each pair
            hub = f"hub_{self.name}"
            if hub not in tasks:
                tasks[hub] = Task(hub, list, List(*self._outboxes(senders)))
            return [TaskRef(hub)]
        return self._outboxes(senders)

    def _outboxes(self, senders: Sequence[int]) -> list[TaskRef]:
        return [TaskRef((self.name, sender)) for sender in senders]
