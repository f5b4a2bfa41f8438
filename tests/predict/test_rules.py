"""A new behaviour is predicted by a rule of its own, with no change to the analyzer."""

from dataclasses import dataclass, replace

import numpy as np
import pytest

import mpcflow as mf
from mpcflow.physical import behaviour
from mpcflow.physical.kernel import Kernel
from mpcflow.physical.nodes import Map
from mpcflow.predict.facts import Facts, counted
from mpcflow.predict.rules.rule import Rule, rule_of
from tests.helpers import run_checked
from tests.predict.test_prediction import named


@dataclass(frozen=True)
class Repeats(behaviour.Behaviour):
    times: int


class Unheard(behaviour.Behaviour):
    pass


class RepeatsRule(Rule[Repeats], of=Repeats):
    def facts(self, p, first):
        return counted(first.caps * self.behaviour.times) if first.exact else Facts()

    def sketch(self, target, inputs, side_of):
        sketch = inputs[0].select(target.wanted)
        rows = np.arange(len(sketch)).repeat(self.behaviour.times)
        return replace(sketch.pick(rows), spread=sketch.spread * self.behaviour.times)


class Thrice(Kernel):
    def __init__(self, declared):
        self._declared = declared

    @property
    def behaviour(self):
        return self._declared

    def schema(self, schema):
        return schema

    def run(self, server, part):
        return (table.take(np.arange(len(table)).repeat(3)) for table in part)


def next_stage(declared):
    rows = mf.range(6000).with_columns(k=mf.col("id") % 97).shuffle("id")
    flow = rows.map_partitions(Thrice(declared)).shuffle("k", name="next")
    return named(run_checked(flow, 16).report, "next")


def test_a_new_rule_gives_sketches():
    stage = next_stage(Repeats(3))
    assert stage["predicted"]["basis"] == "exact"
    assert stage["predicted"]["rows"] == stage["measured"]["rows"]


def test_a_new_rule_gives_facts():
    flow = mf.range(400).map_partitions(Thrice(Repeats(3)))
    predicted = flow.plan(4, predict="metadata").to_dict()["output"]["predicted"]
    assert (predicted["basis"], predicted["rows"]) == ("exact", [300] * 4)


def test_a_behaviour_without_a_rule_is_estimated_from_calls(monkeypatch):
    monkeypatch.setattr("mpcflow.predict.program.SMALL_FLOW", 0)
    predicted = next_stage(Unheard())["predicted"]
    assert predicted["basis"] == "estimate"
    assert sum(predicted["rows"]) == pytest.approx(18_000, rel=0.1)


def test_each_behaviour_of_the_package_has_a_rule():
    kinds = behaviour.Behaviour.__subclasses__()
    own = [kind for kind in kinds if kind.__module__ == behaviour.__name__]
    rules = {type(rule_of(Map(kernel=Thrice(object.__new__(kind))))) for kind in own}
    assert len(rules - {Rule}) == len(own) > 0
