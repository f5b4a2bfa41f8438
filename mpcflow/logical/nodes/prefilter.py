"""An operator that only the optimizer writes."""

from __future__ import annotations

import pyarrow as pa

from mpcflow.logical.join_terms import Keys
from mpcflow.logical.nodes.operator import Operator, node


@node
class Prefilter(Operator):
    """The first input's rows, but for nearly all whose keys the second input does not have."""

    name = "prefilter"
    keys: Keys

    def schema(self, *inputs: pa.Schema) -> pa.Schema:
        return inputs[0]

    def __str__(self) -> str:
        return f"{', '.join(self.keys[0])} among {', '.join(self.keys[1])}"
