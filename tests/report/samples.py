"""Figures in the documented JSON format, made up so that drawing is tested by itself."""

import random


def spread(p, total, hot=0):
    """`total` rows dealt about evenly, and `hot` more on one server."""
    dice = random.Random(total)
    rows = [round(total / p * (0.9 + 0.2 * dice.random())) for _ in range(p)]
    rows[11 % p] += hot
    return rows


def loads(rows):
    if rows is None:
        return {"rows": None, "bytes": None, "L": None, "ideal": None}
    ideal = sum(rows) / len(rows)
    return {"rows": rows, "bytes": [24 * n for n in rows], "L": max(rows), "ideal": ideal}


def stage(name, router, inputs, rows, *, basis="exact", key=None, ran=False):
    guess = {"estimate": [round(0.96 * n) for n in rows], "unknown": None}.get(basis, rows)
    predicted = {**loads(guess), "basis": basis, "bytes_basis": basis, "why": ""}
    if basis == "estimate":
        predicted |= {"low": round(0.8 * max(rows)), "high": round(1.2 * max(rows))}
    if basis == "unknown":
        predicted["why"] = "it lies behind two functions"
    heavy = [{"key": [key[1]], "rows": key[2], "server": 11 % len(rows)}] if key else []
    return {
        "name": name,
        "router": router,
        "control": router in ("Gather", "Broadcast"),
        "inputs": inputs,
        "predicted": predicted,
        "measured": loads(rows) if ran else None,
        "error": max(guess) / max(rows) - 1 if ran and guess else None,
        "key_columns": [key[0]] if key else [],
        "distinct_keys": None,
        "heavy_keys": heavy,
    }


def _round(index, turn, stages):
    found = {"index": index, "turn": turn, "stages": stages}
    for side in ("predicted", "measured"):
        each = [(stage[side] or {}).get("rows") for stage in stages]
        most = None if None in each else max(map(sum, zip(*each, strict=True)))
        found[side] = most and {"L": most, "L_bytes": 24 * most}
    if found["predicted"]:
        found["predicted"]["basis"] = stages[0]["predicted"]["basis"]
    return found


def _totals(rounds, side, p, output):
    r, out = len(rounds), sum(output[side]["rows"])
    if not all(each[side] for each in rounds):
        names = ("L", "C", "L_bytes", "C_bytes", "L_data", "rpL")
        return {"r": r, "r_data": r, "OUT": out, **dict.fromkeys(names)}
    most = max((each[side]["L"] for each in rounds), default=0)
    sent = sum(sum(stage[side]["rows"]) for each in rounds for stage in each["stages"])
    data = sum(not all(stage["control"] for stage in each["stages"]) for each in rounds)
    return {"r": r, "L": most, "C": sent, "L_bytes": 24 * most, "C_bytes": 24 * sent} | {
        "r_data": data,
        "L_data": most,
        "OUT": out,
        "rpL": r * p * most,
    }


def figures(p, rounds, output, **more):
    """`rounds` are (turn, stages)."""
    rounds = [_round(index, *each) for index, each in enumerate(rounds, 1)]
    ran = output["measured"] is not None
    bases = {stage["predicted"]["basis"] for each in rounds for stage in each["stages"]}
    basis = next((basis for basis in ("unknown", "estimate") if basis in bases), "exact")
    workers = [
        {"name": str(i), "servers": p // 2, "rows": n, "bytes": 24 * n, "crossed_bytes": 12 * n}
        for i, n in enumerate((9_400_000, 5_100_000))
    ]
    return {
        "format": 1,
        "p": p,
        "model": "stateful",
        "predict": "scan",
        "seed": 0,
        "p_reason": None,
        "budget": None,
        "input": {"rows": 10_500_000, "bytes": 252_000_000},
        "sources": [
            {"name": "orders/", "rows": 10_000_000},
            {"name": "customers.csv", "rows": None},
        ],
        "rounds": rounds,
        "output": {k: v for k, v in output.items() if k not in ("name", "router", "control")},
        "predicted": {"basis": basis, **_totals(rounds, "predicted", p, output)},
        "measured": _totals(rounds, "measured", p, output) if ran else None,
        "operators": [],
        "notes": [],
        "advice": [],
        "planning": {"rows_read": 10_500_000, "seconds": 0.31},
        "stateful": None,
        "run": {"seconds": 4.2, "crossed_bytes": 174_000_000, "workers": workers} if ran else None,
        **more,
    }


def skewed(p, *, ran=False, name="join", column="customer_id", value=None, **more):
    """A hash join with one heavy key, then a sort."""
    left, right = f"{name}.left", f"{name}.right"
    hot, key = spread(p, 6_100_000, 3_900_000), (column, value, 3_900_000)
    sides = [
        stage(left, f"Hash({column})", ["orders/"], hot, key=key, ran=ran),
        stage(right, f"Hash({column})", ["customers.csv"], spread(p, 500_000), ran=ran),
    ]
    even = spread(p, 6_100_000)
    later = [
        stage("sort.samples", "Gather", [left, right], [16 * p] + [0] * (p - 1), ran=ran),
        stage("sort.splitters", "Broadcast", ["sort.samples"], [p] * p, ran=ran),
        stage(
            "sort", "Range(day)", [left, right, "sort.splitters"], even, basis="estimate", ran=ran
        ),
    ]
    bound = {"load": 10_500_000 / p, "ratio": max(hot) * p / 10_500_000}
    operator = {
        "name": name,
        "strategy": "hash",
        "reason": "",
        "details": {},
        "stages": [left, right],
    }
    operator["bound"] = {
        "formula": "IN/p",
        "worst_case": False,
        "predicted": bound,
        "measured": None,
    }
    return figures(
        p,
        [(None, sides), *((None, [each]) for each in later)],
        stage("", "", ["sort"], even, basis="estimate", ran=ran),
        operators=[operator],
        advice=['With strategy="skew", L would be 262,000 rows.'],
        **more,
    )


def look_alikes(length, *, ran=False):
    """Stages whose names differ only in the middle, with `length` more letters on each side."""
    names = [f"{'a' * length}join#{n}.unmatched{'z' * length}" for n in (2, 3, 12)]
    router, rows = "Hash(l_orderkey, l_suppkey)", spread(8, 4_000_000)
    stages = [stage(name, router, ["orders/"], rows, basis="estimate", ran=ran) for name in names]
    rounds = [(None, [{**each, "code": f"job.py:{n}"}]) for n, each in enumerate(stages, 7)]
    return figures(8, rounds, stage("", "", names, rows, ran=ran)), names


def looping(p, turns=22):
    """The report of a loop whose ninth turn is the heaviest."""
    rounds = []
    for turn in range(1, turns + 1):
        rows = spread(p, 900_000 // (1 + abs(turn - 9)))
        basis = "exact" if turn == 1 else "unknown"
        for name, inputs in (("hook", ["orders/", "jump"]), ("jump", ["hook"])):
            rounds.append((turn, [stage(name, "Hash(v)", inputs, rows, basis=basis, ran=True)]))
    return figures(p, rounds, stage("", "", ["jump"], spread(p, 1000), ran=True))


def speedup():
    points = []
    for p in (1, 2, 4, 8, 16, 32, 64):
        data = round(1e6 / p ** (2 / 3))
        load = max(data, 2000 * p)
        ratios = {"ratio": 1e6 / load, "ratio_data": 1e6 / data}
        points.append({"p": p, "t": 1, "IN": 10**6, "L": load, "L_data": data, **ratios})
    return {"format": 1, "kind": "speedup", "basis": "exact", "delta": 0.667, "points": points}
