"""The executor for a Dask cluster, and the checks that keep a run from hanging on one."""

from __future__ import annotations

import contextlib
import importlib
import pickle
import queue
import time
import uuid
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

import cloudpickle
import dask
from dask.tokenize import normalize_token
from dask.utils import parse_timedelta
from distributed import Client, Future, KilledWorker, get_worker, rejoin, secede
from distributed.comm import CommClosedError
from distributed.system import MEMORY_LIMIT

from mpcflow.base.errors import MpcflowError
from mpcflow.base.user_code import contained, original, summary
from mpcflow.base.version import VERSION
from mpcflow.compute.jit.decorator import compiled_loops
from mpcflow.runtime.executors.executor import Executor, Key, Sealed
from mpcflow.runtime.layout import Resources
from mpcflow.runtime.metering.meter import Output
from mpcflow.runtime.progress import Tick, ignore, say_compiling
from mpcflow.runtime.task.allocator import reusing_memory
from mpcflow.runtime.task.failures import WorkersDied, pack_cause, unpack_cause
from mpcflow.runtime.task.inputs import Assignment
from mpcflow.runtime.task.pipeline import Pipeline
from mpcflow.runtime.tuning import Tuning

_POLL_SECONDS = 5.0
# The workers of each client that are known to have this version.
_checked: WeakKeyDictionary[Client, set[str]] = WeakKeyDictionary()
# The clients that have sent a job with compiled loops.
_warm: WeakSet[Client] = WeakSet()


@dataclass(frozen=True)
class _Pickled:
    """A pipeline, pickled once. The scheduler passes it on without importing the user's code."""

    pickled: bytes
    tuning: Tuning
    topic: str  # under which the client hears that a worker is compiling
    version: str = VERSION

    def __call__(self, task: Assignment, values: Sequence[Any]) -> Output:
        try:
            return self._run(get_worker(), task, values)
        except MpcflowError as error:
            pack_cause(error)
            raise

    def _run(self, worker: Any, task: Assignment, values: Sequence[Any]) -> Output:
        _require_version(f"worker {worker.address}", VERSION, self.version)
        try:
            pipeline = contained(partial(pickle.loads, self.pickled))
        except Exception as error:  # loading imports the user's modules
            raise MpcflowError(
                f"worker {worker.address} cannot load a function of the flow: {summary(error)}. "
                "Install its module on the workers, or send it with client.upload_file()."
            ) from original(error)
        announce = partial(worker.log_event, self.topic, worker.address)
        with contextlib.ExitStack() as stack:
            stack.enter_context(compiled_loops(self.tuning.compiles, announce=announce))
            if self.tuning.reuses_memory:
                stack.enter_context(reusing_memory(worker.memory_manager.memory_limit))
            return pipeline(task, values, str(worker.name))


class _Tasks(dict[Key, Any]):
    """A graph that Dask need not name by pickling and hashing every task: no two are the same."""


normalize_token.register(_Tasks, lambda tasks: uuid.uuid4().hex)


class Cluster(Executor):
    """A `distributed.Client`, whose scheduler and workers have been checked."""

    def __init__(self, client: Client) -> None:
        self._client = client
        with self._worded():
            workers = self._await_workers()
            unchecked = sorted(workers.keys() - _checked.setdefault(client, set()))
            if unchecked:
                for address, version in client.run(_version_probe(), workers=unchecked).items():
                    _require_version(f"worker {address}", version, VERSION)
                _require_version(
                    "the scheduler", client.run_on_scheduler(_version_probe()), VERSION
                )
                _checked[client].update(unchecked)
        places = [(n, address) for address, (count, _) in workers.items() for n in range(count)]
        self._threads = [address for _, address in sorted(places)]
        threads, limits = zip(*workers.values(), strict=True)
        self.resources = Resources(
            len(workers), sum(threads), min(m or MEMORY_LIMIT for m in limits), any(limits)
        )

    @cached_property
    def has_p2p(self) -> bool:  # type: ignore[override]
        """Whether a few rows get through Dask's P2P shuffle, whose API is private."""
        try:
            from mpcflow.runtime.exchange import p2p

            tasks, receivers = p2p.rehearsal()
            self.run(tasks, receivers, [], ignore)
        except MpcflowError:  # the cluster is at fault, not the API
            raise
        except Exception as error:
            warnings.warn(
                f"mpcflow cannot use the P2P shuffle of Dask {dask.__version__} "
                f"({summary(error.__cause__ or error)}). Rows are exchanged by ordinary tasks, "
                "which takes more time and memory. Upgrade mpcflow, or install an earlier Dask.",
                RuntimeWarning,
                stacklevel=1,
            )
            return False
        return True

    @cached_property
    def _compiling_topic(self) -> str:
        topic = f"mpcflow-compiling-{self._client.id}"
        with self._worded():
            self._client.subscribe_topic(topic, lambda event: say_compiling())
        return topic

    @property
    def is_warm(self) -> bool:
        return self._client in _warm

    def seal(self, pipeline: Pipeline, tuning: Tuning) -> Sealed:
        topic = ""
        if tuning.compiles:
            topic = self._compiling_topic
            _warm.add(self._client)
        try:
            return _Pickled(cloudpickle.dumps(pipeline), tuning, topic)
        except Exception as error:  # an object's own __reduce__ chooses what to raise
            names = [each.kernel.name for each in pipeline.kernels if not each.kernel.builtin]
            raise MpcflowError(
                f"{' or '.join(map(repr, names)) or 'a router'} cannot be sent to the workers: "
                f"{error}. Make locks, connections and open files inside the function."
            ) from error

    def refer(self, value: Any, tasks: dict[Key, Any]) -> Any:
        if isinstance(value, Future) and value.client is self._client:
            return value
        return super().refer(value, tasks)

    def call(self, calls: Sequence[tuple[Callable[[Any], Any], Any]]) -> list[Any]:
        # A rehearsal's rows are bounded, and Dask's advice on large graphs is not for the user.
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1TB"}):
            return super().call(calls)

    def run(
        self,
        tasks: Mapping[Key, Any],
        fetch: Sequence[Key],
        keep: Sequence[Key],
        tick: Tick,
        *,
        pinned: bool = False,
    ) -> tuple[dict[Key, Any], dict[Key, Any]]:
        keys = [*fetch, *keep]
        wishes = {"workers": partial(_home, self._threads), "allow_other_workers": True}
        with self._worded(), _off_the_pool():
            with dask.annotate(**wishes if pinned else {}):
                submitted = self._client.get(_Tasks(tasks), keys, sync=False)
            futures = dict(zip(keys, submitted, strict=True))
            try:
                values = self._fetch({key: futures[key] for key in fetch}, tick)
            except BaseException:  # Ctrl-C too
                # The scheduler drops tasks that nobody wants. `Client.cancel` trips an assertion
                # in it when a task has dependents with no future.
                for future in futures.values():
                    future.release()
                raise
        return values, {key: futures[key] for key in keep}

    def _fetch(self, futures: dict[Key, Future], tick: Tick) -> dict[Key, Any]:
        """Wait for `futures`: up to the first error, and not for ever if the workers are gone."""
        finished: queue.SimpleQueue[Key] = queue.SimpleQueue()
        for future in futures.values():
            future.add_done_callback(lambda future: finished.put(future.key))
        waiting = len(futures)
        while waiting:
            try:
                key = finished.get(timeout=_POLL_SECONDS)
            except queue.Empty:
                self._await_workers()
                self._client.run_on_scheduler(_wake_stranded)
                continue
            if futures[key].status in ("error", "cancelled"):
                futures[key].result()
            waiting -= 1
            tick(key)
        return self._client.gather(futures)

    def gather(self, handles: Sequence[Any]) -> list[Any]:
        with self._worded(), _off_the_pool():
            if any(handle.status != "finished" for handle in handles):
                self._await_workers()
            return self._client.gather(list(handles))

    def _await_workers(self) -> dict[str, tuple[int, int]]:
        """The threads and memory of each worker, as soon as there is one."""
        patience = parse_timedelta(dask.config.get("mpcflow.worker-timeout", "10s"))
        deadline = time.monotonic() + patience
        while True:
            if self._client.status != "running":
                raise MpcflowError(
                    f"the Dask client is {self._client.status}: it was shut, or has lost its "
                    "scheduler. Connect a new Client, and run again."
                )
            workers = self._client.run_on_scheduler(
                lambda dask_scheduler: {
                    address: (worker.nthreads, worker.memory_limit)
                    for address, worker in dask_scheduler.workers.items()
                }
            )
            if workers:
                return workers
            if time.monotonic() > deadline:
                address = self._client.scheduler.address
                raise MpcflowError(
                    f"the scheduler at {address} has had no workers for {patience:g} s. Start "
                    f"some with `dask worker {address}`, or wait longer: "
                    'dask.config.set({"mpcflow.worker-timeout": "5m"}).'
                )
            time.sleep(0.1)

    @contextlib.contextmanager
    def _worded(self) -> Iterator[None]:
        try:
            yield
        except MpcflowError as error:
            unpack_cause(error)
            raise
        except KilledWorker as error:
            raise WorkersDied.on(error.task) from error
        except CancelledError as error:
            raise MpcflowError(
                f"the cluster dropped the run's tasks ({error}). Check that the scheduler is up "
                "and the client is open, and run again."
            ) from error
        except OSError as error:
            is_lost = isinstance(error, CommClosedError) or "Timed out" in str(error)
            if self._client.status == "running" and not is_lost:
                raise
            raise MpcflowError(
                f"the Dask scheduler cannot be reached: {error}. Check that it is up."
            ) from error


@contextlib.contextmanager
def _off_the_pool() -> Iterator[None]:
    """Inside a Dask task, give up its thread while waiting: the tasks waited for may need it."""
    with contextlib.ExitStack() as stack:
        # These say that this is no worker, has seceded already, or is no thread of a pool.
        with contextlib.suppress(ValueError, KeyError, AttributeError):
            secede()
            stack.callback(rejoin)
        yield


def _home(threads: Sequence[str], key: Key) -> list[str]:
    """The worker for a task. The second part of a key is its group."""
    group = key[1] if isinstance(key, tuple) and len(key) > 1 and isinstance(key[1], int) else 0
    return [threads[group % len(threads)]]


def _wake_stranded(dask_scheduler: Any) -> None:
    """Once all workers were gone, Dask waits for a task's preferred one, though any would do."""
    stranded = [task.key for task in dask_scheduler.unrunnable if task.loose_restrictions]
    dask_scheduler.transitions(dict.fromkeys(stranded, "processing"), "mpcflow-wake")


def _version_probe() -> Callable[[], str | None]:
    """A local function is pickled whole, so it also runs where mpcflow is missing."""

    def probe() -> str | None:
        try:  # by its public name, which every release has
            return importlib.import_module("mpcflow").__version__
        except (ImportError, AttributeError):
            return None

    return probe


def _require_version(who: str, found: str | None, wanted: str) -> None:
    if found != wanted:
        has = "cannot import mpcflow" if found is None else f"has mpcflow {found}"
        raise MpcflowError(
            f"{who} {has}, but the client has mpcflow {wanted}. "
            "Install the same version there, and restart it."
        )
