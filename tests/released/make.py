"""Wrote the files beside it, when run in this folder with release b38123d on the path."""

import inspect
import json
from datetime import date
from pathlib import Path

import pyarrow as pa

import mpcflow as mf
import mpcflow.operators

KEYS = {
    "text": pa.array(["a/b=c", "50% é", None]),
    "codes": pa.array(["007", "1", ""]),
    "day": pa.array([date(2024, 2, 29), date(2024, 2, 29), None]),
    "small": pa.array([-3, -3, 7], pa.int8()),
    "flag": pa.array([True, True, False]),
}
FOLDERS = {"text": ["text"], "codes": ["codes"], "typed": ["day", "small", "flag"]}


def rows_of(folder):
    return pa.table({**{key: KEYS[key] for key in FOLDERS[folder]}, "n": [1, 2, 3]})


def public_api():
    """Each public name, and each public member of a class, with its value."""
    for module in (mf, mpcflow.operators):
        for name in module.__all__:
            yield f"{module.__name__}.{name}", (value := getattr(module, name))
            for base in value.__mro__ if inspect.isclass(value) else ():
                for member in vars(base) if "mpcflow" in base.__module__ else ():
                    if not member.startswith("_") and hasattr(value, member):
                        yield f"{module.__name__}.{name}.{member}", getattr(value, member)


def parameters(value):
    """As in a `def`, with a bare "=" for a default. None for what is not called."""
    if not inspect.isfunction(value) and not inspect.isclass(value) and not inspect.ismethod(value):
        return None
    plain = [
        each.replace(annotation=each.empty, default=each.empty if each.default is each.empty else 0)
        for each in inspect.signature(value).parameters.values()
    ]
    return str(inspect.Signature(plain)).replace("=0", "=")


def main():
    for folder, keys in FOLDERS.items():
        mf.from_data(rows_of(folder)).plan(1).write_parquet(folder, partition_by=keys)
        back = mf.read_parquet(folder).collect(p=1)
        print(back.schema, back.to_pylist())
    orders = mf.range(400).with_columns(k=mf.col("id") // 360)
    flow = orders.join(mf.range(2).rename({"id": "k"}), "k", strategy="hash")
    plan = flow.plan(2, budget="1MB", model="stateless", predict="sample")
    views = {
        "plan": plan,
        "report": flow.plan(4).run().report,
        "speedup": mf.speedup(mf.range(400).shuffle("id"), [1, 2]),
    }
    for name, view in views.items():
        Path(f"{name}.json").write_text(json.dumps(view.to_dict()) + "\n")
        print(view)
    signatures = {}
    for name, value in public_api():
        try:
            signatures[name] = parameters(value)
        except ValueError:  # an exception with no __init__ of its own
            signatures[name] = None
    Path("signatures.json").write_text(json.dumps(signatures, indent=0) + "\n")


if __name__ == "__main__":
    main()
