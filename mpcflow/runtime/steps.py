"""Cutting nodes into steps. A step is one pipeline, run as one task for each group of servers."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa

from mpcflow.compiler.pruning import Project
from mpcflow.compiler.rounds import rounds_of
from mpcflow.compute.tables import project
from mpcflow.logical.schemas import schema_of, traits_of
from mpcflow.physical.nodes import Map, Node, Shuffle, Slot, Source, upstream
from mpcflow.runtime.task.pipeline import Collector

# Kernels are nested generators, so a longer chain is cut before it fills the stack.
_MOST_NESTED = 64


@dataclass(frozen=True, eq=False)
class Job:
    """Something to do with `nodes`, on the given `servers` or on all. `name` labels its tasks."""

    name: str
    nodes: tuple[Node, ...]
    collect: Collector
    servers: Collection[int] | None = None
    step: int = 0


@dataclass(frozen=True, eq=False)
class Step:
    """Runs `kernels` on `inputs` after round `after_round`, for `goal`.

    The goal is a job, a stage to send, or (with `holds`) a node to keep for several readers.
    """

    goal: Job | Node
    holds: bool
    inputs: Sequence[Node]
    kernels: Sequence[Map]
    results: Sequence[Node]
    servers: Collection[int] | None
    after_round: int
    toward: str | None  # the stage that its rows go into next

    def reads(self, source: Source) -> pa.Schema:
        """The columns to read. A source that is read again has those of all its readers."""
        schema, readers = schema_of(source), [n for n in self.kernels if source in n.inputs]
        if source in self.results or not all(isinstance(n.kernel, Project) for n in readers):
            return schema
        used = {name for node in readers for name in schema_of(node).names}
        return project(schema, [name for name in schema.names if name in used])


def read_inputs(node: Node) -> Sequence[Node]:
    """The inputs whose rows the node reads."""
    return (node.data, *node.sides) if isinstance(node, Shuffle) else node.inputs


def is_read_again(node: Node, p: int, *, spills: bool) -> bool:
    """Whether each reader should fetch `node`: a broadcast, or a source too large to keep."""
    if isinstance(node, Shuffle):
        return traits_of(node, p).to_all
    return isinstance(node, Source) and spills


def cut(jobs: Sequence[Job], read_again: Callable[[Node], bool]) -> list[Step]:
    """The steps that do `jobs`, each after those it reads.

    A node with several readers is computed once and held, unless `read_again` says it is better
    for each reader to fetch it.
    """
    roots = [node for job in jobs for node in job.nodes]
    rounds = rounds_of(roots)
    held = _held(rounds, roots, read_again)
    servers, toward = _demand(rounds, jobs)

    def step(goal: Job | Node, results: Sequence[Node], *, holds: bool = False) -> Step:
        def inside(node: Node) -> bool:
            return isinstance(node, Map) and (node not in held or node is goal)

        nodes = upstream(results, lambda node: node.inputs if inside(node) else ())
        sends = isinstance(goal, Shuffle) and not holds
        chosen = goal.servers if isinstance(goal, Job) else None if sends else servers[goal]
        return Step(
            goal=goal,
            holds=holds,
            inputs=[node for node in nodes if not inside(node)],
            kernels=[node for node in nodes if isinstance(node, Map) and inside(node)],
            results=results,
            servers=chosen,
            after_round=rounds[goal] - sends if isinstance(goal, Node) else max(rounds.values()),
            toward=goal.name if isinstance(goal, Shuffle) and sends else toward.get(goal),
        )

    steps = []
    for node in rounds:
        if isinstance(node, Shuffle):
            steps.append(step(node, read_inputs(node)))
        if node in held:
            steps.append(step(node, [node], holds=True))
    return steps + [step(job, job.nodes) for job in jobs]


def held_on_disk(steps: Sequence[Step], p: int) -> set[Node]:
    """The held nodes that wait for their readers on disk, if the data spills and there is a way.

    As results of tasks they would be spilled late, and read back to be sent to any idle worker,
    which together end a small one. A broadcast stays in memory, where a worker has it once.
    """
    read = {node for step in steps for node in step.inputs if node is not step.goal}
    return {
        node
        for node in read & {step.goal for step in steps if step.holds}
        if not (isinstance(node, Shuffle) and traits_of(node, p).to_all)
    }


def _held(
    order: Collection[Node], roots: Iterable[Node], read_again: Callable[[Node], bool]
) -> set[Node]:
    readers = dict.fromkeys(order, 0)
    for node in (*roots, *(parent for each in order for parent in read_inputs(each))):
        readers[node] += 1
    held = {node for node in order if readers[node] > 1 and not read_again(node)}
    # Another stage can wait for this one only if a task of its own receives it.
    held.update(stage for node in order if isinstance(node, Shuffle) for stage in node.after)
    depth: dict[Node, int] = {}
    for node in order:
        nested = (depth[parent] for parent in node.inputs if parent not in held)
        depth[node] = 1 + max(nested, default=0) if isinstance(node, Map) else 0
        if depth[node] >= _MOST_NESTED:
            held.add(node)
    return {node for node in held if not isinstance(node, Slot)}


def _demand(
    order: Mapping[Node, int], jobs: Sequence[Job]
) -> tuple[dict[Node, set[int] | None], dict[Job | Node, str]]:
    """The servers on which each node is needed (None for all), and a stage that it goes into."""
    servers: dict[Node, set[int] | None] = {node: set() for node in order}
    toward: dict[Job | Node, str] = {}

    def need(node: Node, more: Collection[int] | None) -> None:
        known = servers[node]
        servers[node] = None if known is None or more is None else known.union(more)

    for job in jobs:
        for node in job.nodes:
            need(node, job.servers)
    for node in reversed(list(order)):
        name = node.name if isinstance(node, Shuffle) else toward.get(node)
        for parent in node.inputs:
            need(parent, None if isinstance(node, Shuffle) else servers[node])
            if name is not None:
                toward[parent] = name
    return servers, toward
