"""Operators that pair the rows of two inputs."""

from __future__ import annotations

import pyarrow as pa

from mpcflow.logical.join_terms import Request
from mpcflow.logical.nodes.operator import Operator, node


@node
class Join(Operator):
    name = "join"
    request: Request
    strategy: str

    def schema(self, *inputs: pa.Schema) -> pa.Schema:
        return self.request.terms(*inputs).result

    def __str__(self) -> str:
        keys = [a if a == b else f"{a} = {b}" for a, b in zip(*self.request.on, strict=True)]
        asked = "" if self.strategy == "auto" else f", by {self.strategy}"
        return self.request.how + (f" on {', '.join(keys)}" if keys else "") + asked
