"""Refusing to gather more rows in one process than it has memory for."""

from __future__ import annotations

from dataclasses import dataclass

from mpcflow.base.errors import MpcflowError


@dataclass
class Quota:
    """Bytes that may still be taken.

    A task on a worker has a copy of its own, and so a limit of its own. Threads share one.
    """

    left: float
    refusal: str

    def take(self, size: float) -> None:
        self.left -= size
        if self.left < 0:
            raise MpcflowError(self.refusal)


def quota_to_broadcast(stage: str, most: float) -> Quota:
    return Quota(
        most,
        f'stage "{stage}": the broadcast is over {most / 1e6:,.0f} MB, half of a worker\'s memory. '
        'Send fewer rows or columns; for a join, use strategy="auto".',
    )


def quota_to_keep(what: str, most: float) -> Quota:
    return Quota(
        most,
        f"{what} needs more than {most / 1e6:,.0f} MB in one process, half of the memory there. "
        "Aggregate it, stream it into write_parquet, or spread it over more workers.",
    )
