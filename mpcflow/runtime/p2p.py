"""An exchange through Dask's P2P shuffle: a task a group, and the rows wait on disk.

This is the only module that touches Dask's private API. Where it cannot be imported, the
exchange falls back on a task for each pair of groups.
"""

from __future__ import annotations

import pickle
import struct
from collections import defaultdict
from collections.abc import Generator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from dask.task_spec import TaskRef
from distributed.shuffle._core import (
    P2PBarrierTask,
    ShuffleId,
    ShuffleRun,
    ShuffleSpec,
    barrier_key,
    get_worker_plugin,
    handle_transfer_errors,
    handle_unpack_errors,
    p2p_barrier,
)

from mpcflow.runtime.blocks import Outbox, Parcel
from mpcflow.runtime.meter import Output, Receipt

_HEADER = struct.Struct("<qq")  # the sender, and the length of its pickled parcel
_Shard = tuple[int, int, bytes]  # the sender, the receiver, and header and parcel


class _Run(ShuffleRun):
    """One worker's end of an exchange."""

    worker_for: dict[int, str]

    def _shard_partition(self, data: dict[int, Parcel], partition_id: int) -> dict[str, Any]:
        shards: dict[str, list[_Shard]] = defaultdict(list)
        while data:
            group, parcel = data.popitem()
            body = pickle.dumps(parcel, protocol=5)
            shard = _HEADER.pack(partition_id, len(body)) + body
            shards[self.worker_for[group]].append((partition_id, group, shard))
        return {worker: (partition_id, each) for worker, each in shards.items()}

    async def _receive(self, data: list[tuple[int, list[_Shard]]]) -> None:
        self.raise_if_closed()
        for sender, shards in data:
            if sender not in self.received:  # a message can be sent twice
                self.received.add(sender)
                await self._write_to_disk({(group,): bytes(shard) for _, group, shard in shards})

    def _get_output_partition(self, partition_id: int, key: Any, **options: Any) -> list[Parcel]:
        found = dict(self._read_from_disk((partition_id,)))
        return [found[sender] for sender in sorted(found)]

    def _get_assigned_worker(self, i: int) -> str:
        return self.worker_for[i]

    def read(self, path: Path) -> tuple[list[tuple[int, Parcel]], int]:
        parcels = []
        with path.open("rb") as file:
            while header := file.read(_HEADER.size):
                sender, length = _HEADER.unpack(header)
                parcels.append((sender, pickle.loads(file.read(length))))
            return parcels, file.tell()

    def deserialize(self, buffer: Any) -> Any:
        raise NotImplementedError("the rows always go through the disk")


@dataclass(frozen=True)
class _Spec(ShuffleSpec):
    groups: int

    @property
    def output_partitions(self) -> Generator[int]:
        yield from range(self.groups)

    def pick_worker(self, partition: int, workers: Sequence[str]) -> str:
        return sorted(workers)[partition % len(workers)]

    def create_run_on_worker(
        self, run_id: int, span_id: str | None, worker_for: dict[int, str], plugin: Any
    ) -> _Run:
        worker = plugin.worker
        run = _Run(
            id=self.id,
            run_id=run_id,
            span_id=span_id,
            local_address=worker.address,
            directory=str(Path(worker.local_directory) / f"shuffle-{self.id}-{run_id}"),
            executor=plugin._executor,
            rpc=worker.rpc,
            digest_metric=worker.digest_metric,
            scheduler=worker.scheduler,
            memory_limiter_disk=plugin.memory_limiter_disk,
            memory_limiter_comms=plugin.memory_limiter_comms,
            disk=True,
            loop=worker.loop,
        )
        run.worker_for = worker_for
        return run


def barrier(name: str, groups: int, tasks: dict[Any, Any]) -> TaskRef:
    """The task that ends when all senders of step `name` have handed over their rows."""
    key = barrier_key(ShuffleId(name))
    if key not in tasks:
        senders = [TaskRef((name, group)) for group in range(groups)]
        spec = _Spec(id=ShuffleId(name), disk=True, groups=groups)
        tasks[key] = P2PBarrierTask(key, _all_sent, name, *senders, spec=spec)
    return TaskRef(key)


def _all_sent(name: str, *senders: Output) -> int:
    return p2p_barrier(ShuffleId(name), *(sender.payload for sender in senders))


def send(name: str, outbox: Outbox, sender: int, groups: int, receipt: Receipt) -> int:
    """Hand a task's outbox over. Gives the number of this attempt at the exchange."""
    parcels = {
        group: replace(outbox.parcel(group), worker=receipt.worker, stamp=receipt.stamp)
        for group in range(groups)
        # An empty parcel still carries the stamp, and the first makes the receiver's file.
        if group in outbox.parcels or receipt.stamp or sender == 0
    }
    outbox.parcels.clear()
    with handle_transfer_errors(ShuffleId(name)):
        return get_worker_plugin().add_partition(parcels, sender, ShuffleId(name))


def receive(name: str, attempt: int, group: int) -> list[Parcel]:
    """The parcels for `group`, in order of sender."""
    with handle_unpack_errors(ShuffleId(name)):
        return get_worker_plugin().get_output_partition(ShuffleId(name), attempt, group)
