"""Running a source's reader as the runtime does, without a plan."""

import pickle

import pyarrow as pa


def reader_of(flow):
    return flow._node.reader


def parts(flow, p, *, tasks=3, columns=None, conditions=()):
    """Each server's table, read by `tasks` scans that have been through pickle."""
    reader = reader_of(flow)
    columns = columns or reader.schema.names
    step = -(-p // tasks)
    tables = []
    for first in range(0, p, step):
        scan = reader.scan(columns, p, range(first, min(p, first + step)), conditions)
        tables += pickle.loads(pickle.dumps(scan.read))(*scan.inputs)
    assert len(tables) == p
    assert all(table.schema == pa.schema(map(reader.schema.field, columns)) for table in tables)
    return tables


def whole(flow, p=3, **options):
    """All the source's rows."""
    return pa.concat_tables(parts(flow, p, **options))


def left_out(flow, p=3, **options):
    """What a run's report counts as left out of the flow's first source."""
    return flow.plan(p=p, **options).run().report.to_dict()["sources"][0].get("left_out")


def notes_of(flow):
    return " ".join(reader_of(flow).notes)
