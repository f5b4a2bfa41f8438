"""An exchange through Dask's P2P shuffle: a task a group, and the rows wait on disk.

Rows that are kept for several readers can wait there too, as a parcel that a group sends to itself.

This is the only module that touches Dask's private API. Where it cannot be imported, or its
rehearsal fails, the exchange falls back on a task for each pair of groups.
"""

from __future__ import annotations

import asyncio
import shutil
import uuid
from collections.abc import Generator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from dask.task_spec import Task, TaskRef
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
from distributed.shuffle._limiter import ResourceLimiter
from toolz import groupby

from mpcflow.runtime.exchange.blocks import Outbox, Parcel, Tables
from mpcflow.runtime.metering.meter import Output, Receipt

# All that a task sends to a worker: the sender, the groups and sizes of the records, and the
# records. Dask sends an array with no copy, but pickles bytes, and each item of a list on its own.
_Shard = tuple[int, np.ndarray, np.ndarray]
# The most of one exchange that waits to be sent, and to be written. Dask would allow over 1 GiB.
_WAITING_BYTES = 16 << 20
_REHEARSED_GROUPS = 2


class _Run(ShuffleRun):
    """One worker's end of an exchange."""

    worker_for: dict[int, str]
    files: Path

    def _shard_partition(self, data: dict[int, Parcel], partition_id: int) -> dict[str, _Shard]:
        shards = {}
        for worker, groups in groupby(self._get_assigned_worker, data).items():
            records = [data.pop(group).to_record(partition_id) for group in groups]
            index = np.column_stack([groups, [sum(map(len, record)) for record in records]])
            shards[worker] = partition_id, index, np.frombuffer(b"".join(chain(*records)), np.uint8)
        return shards

    async def send(self, address: str, shards: list[_Shard]) -> Any:
        try:
            if address == self.local_address:  # Dask would send these through a socket too
                return await self.receive(shards)
            return await super().send(address, shards)
        finally:
            shards.clear()  # each of Dask's ten senders keeps the last list that it sent

    async def _receive(self, data: list[_Shard]) -> None:
        self.raise_if_closed()
        for sender, index, records in data:
            if sender not in self.received:  # a message can be sent twice
                self.received.add(sender)
                file = pa.BufferReader(records)
                await self._write_to_disk({(g,): file.read(size) for g, size in index.tolist()})

    def _get_output_partition(self, partition_id: int, key: Any, **options: Any) -> list[Parcel]:
        found = dict(self._read_from_disk((partition_id,)))
        return [found[sender] for sender in sorted(found)]

    def _get_assigned_worker(self, i: int) -> str:
        return self.worker_for[i]

    def read(self, path: Path) -> tuple[list[tuple[int, Parcel]], int]:
        with pa.OSFile(str(path)) as file:
            return list(Parcel.from_records(file)), file.tell()

    async def close(self) -> None:
        """Dask deletes the files on the event loop, which stalls a worker for seconds if they are
        large. A second link to each leaves that work to a thread."""
        if self.closed:
            return await super().close()
        links = self.files.with_name(f"{self.files.name}-closed")
        with suppress(OSError):
            links.mkdir()
            for file in self.files.iterdir():
                (links / file.name).hardlink_to(file)
        await super().close()
        return await asyncio.to_thread(shutil.rmtree, links, ignore_errors=True)

    def deserialize(self, buffer: Any) -> Any:
        raise NotImplementedError("the rows always go through the disk")


@dataclass(frozen=True)
class _Spec(ShuffleSpec):
    groups: tuple[int, ...]

    @property
    def output_partitions(self) -> Generator[int]:
        yield from self.groups

    def pick_worker(self, partition: int, workers: Sequence[str]) -> str:
        return sorted(workers)[partition % len(workers)]

    def create_run_on_worker(
        self, run_id: int, span_id: str | None, worker_for: dict[int, str], plugin: Any
    ) -> _Run:
        worker = plugin.worker
        files = Path(worker.local_directory) / f"shuffle-{self.id}-{run_id}"
        run = _Run(
            id=self.id,
            run_id=run_id,
            span_id=span_id,
            local_address=worker.address,
            directory=str(files),
            executor=plugin._executor,
            rpc=worker.rpc,
            digest_metric=worker.digest_metric,
            scheduler=worker.scheduler,
            memory_limiter_disk=ResourceLimiter(_WAITING_BYTES, "p2p-disk-limiter"),
            memory_limiter_comms=ResourceLimiter(_WAITING_BYTES, "p2p-comms-limiter"),
            disk=True,
            loop=worker.loop,
        )
        run.worker_for, run.files = worker_for, files
        return run


def barrier(name: str, groups: Sequence[int], tasks: dict[Any, Any]) -> TaskRef:
    """The task that ends when these `groups` of step `name` have handed over their rows."""
    key = barrier_key(ShuffleId(name))
    if key not in tasks:
        senders = [TaskRef((name, group)) for group in groups]
        spec = _Spec(id=ShuffleId(name), disk=True, groups=tuple(groups))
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
    return _hand_over(name, parcels, sender)


def keep(name: str, parts: Tables, group: int, receipt: Receipt) -> int:
    """Put a group's parts on the disk of its worker, where `receive` gives them as one parcel."""
    return _hand_over(name, {group: Parcel(parts, None, receipt.worker, receipt.stamp)}, group)


def _hand_over(name: str, parcels: dict[int, Parcel], sender: int) -> int:
    with handle_transfer_errors(ShuffleId(name)):
        return get_worker_plugin().add_partition(parcels, sender, ShuffleId(name))


def receive(name: str, attempt: int, group: int) -> list[Parcel]:
    """The parcels for `group`, in order of sender."""
    with handle_unpack_errors(ShuffleId(name)):
        return get_worker_plugin().get_output_partition(ShuffleId(name), attempt, group)


def rehearsal() -> tuple[dict[Any, Any], list[Any]]:
    """The tasks of a tiny exchange, and the keys of its receivers, which check what they get."""
    name, groups = f"rehearsal-{uuid.uuid4().hex}", range(_REHEARSED_GROUPS)
    tasks: dict[Any, Any] = {(name, g): Task((name, g), _rehearse_send, name, g) for g in groups}
    sent = barrier(name, groups, tasks)
    receivers = [(f"received-{name}", group) for group in groups]
    tasks |= {key: Task(key, _rehearse_receive, name, sent, key[1]) for key in receivers}
    return tasks, receivers


def _rehearse_send(name: str, sender: int) -> Output:
    parcels = {
        group: Parcel(Tables([_greeting(sender, group)]), [np.array([0, 1])])
        for group in range(_REHEARSED_GROUPS)
    }
    receipt = Receipt("")
    return Output(send(name, Outbox(parcels), sender, len(parcels), receipt), receipt)


def _rehearse_receive(name: str, attempt: int, group: int) -> None:
    got = [table for parcel in receive(name, attempt, group) for table in parcel.blocks.tables]
    if got != [_greeting(sender, group) for sender in range(_REHEARSED_GROUPS)]:
        raise RuntimeError("other rows arrived than were sent")


def _greeting(sender: int, group: int) -> pa.Table:
    return pa.table({"sender": [sender], "group": [group]})
