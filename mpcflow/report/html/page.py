"""A plan, a report or a scaling curve as one page, with no script and nothing to fetch."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from html import escape
from importlib import resources

from mpcflow.report import sentences
from mpcflow.report.html import charts
from mpcflow.report.html.diagram import diagram
from mpcflow.report.html.markup import Content, Markup, data_table, legend, tag
from mpcflow.report.reading import (
    Figures,
    all_stages,
    basis_of,
    best,
    holder,
    is_overloaded,
    is_rehearsed,
    load_of,
)
from mpcflow.report.sentences import at_least, marked
from mpcflow.report.wording import count, counted, key_text, size

_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"
_MOST_KEYS = 5


def plan_html(figures: Figures) -> str:
    """The page of a plan or a report."""
    crowded, word = figures["p"] > charts.MOST_COLUMNS, holder(figures)
    columns = f" Each column shows the heaviest of a run of {word}s." if crowded else ""
    return _page(
        sentences.title(figures),
        sentences.setting(figures),
        _tiles(figures),
        _findings(figures),
        _section(
            f"Load by stage and {word}",
            f"The rows that each {word} receives.{columns}",
            charts.heat_map(figures),
        ),
        _section(
            "Load by round",
            f"The heaviest {word} of each round, over all of the round's stages.",
            charts.round_bars(figures),
        ),
        _section(
            "Rounds",
            "A round is one all-to-all exchange. Dashed stages carry only statistics.",
            tag("div.scroll", diagram(figures)),
        ),
        _stages(figures),
        _list_section("Strategies", sentences.strategies(figures)),
        _list_section("Notes", sentences.notes(figures)),
        _workers(figures),
        map(_scaling, figures.get("scaling") or []),
        tag("footer", sentences.effort(figures)),
    )


def scaling_html(figures: Figures) -> str:
    """The page of a speedup or a scaleup."""
    return _page(figures["kind"].capitalize(), "How the load changes with p", _scaling(figures))


def notebook_html(page: str) -> str:
    """`page` in a frame, so that its styles and the notebook's leave each other alone."""
    style = "width:100%;height:720px;border:1px solid #8884;border-radius:8px;resize:vertical"
    return f'<iframe sandbox="" title="mpcflow" style="{style}" srcdoc="{escape(page)}"></iframe>'


def _page(title: str, subtitle: str, *body: Content) -> str:
    style = resources.files("mpcflow.report.html").joinpath("page.css").read_text(encoding="utf-8")
    head = Markup(
        '<meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
        f'<link rel="icon" href="data:,"><style>{style}</style>'
    )
    header = tag("header", tag("small", "mpcflow"), tag("h1", title), tag("p.muted", subtitle))
    document = tag(
        "html",
        tag("head", head, tag("title", f"mpcflow: {title}")),
        tag("body", tag("main", header, body)),
        lang="en",
    )
    return f"<!doctype html>\n{document}\n"


def _section(heading: str, caption: str, *body: Content) -> Markup:
    return tag("section", tag("h2", heading), tag("p.muted", caption) if caption else None, body)


def _list_section(heading: str, items: Iterable[str]) -> Markup | None:
    entries = [tag("li", item) for item in items]
    return _section(heading, "", tag("ul", entries)) if entries else None


def _tiles(figures: Figures) -> list[Markup | None]:
    totals, basis, source = best(figures), basis_of(figures), figures["input"]
    output = marked(totals.get("OUT"), basis_of(figures["output"]))
    bytes_basis = totals.get("bytes_basis", basis)
    load, sent = (at_least(totals, marked(totals[name], basis)) for name in "LC")
    tiles = [
        _tile("r", "rounds", at_least(totals, marked(totals["r"], "exact"))),
        _tile("L", f"rows, heaviest {holder(figures)}", load, totals["L_bytes"], bytes_basis),
        _tile("C", "rows sent in all", sent, totals["C_bytes"], bytes_basis),
        _tile("IN", "rows of input", marked(source["rows"], "exact"), source["bytes"]),
        _tile("OUT", "rows of result", output),
    ]
    predicted, numbers = figures["predicted"], sentences.inequality(figures)
    forecast = ", ".join(
        f"{name} {at_least(predicted, marked(predicted[name], predicted['basis']))}"
        for name in "LC"
    )
    facts = [
        tag("span", tag("b", "IN ≤ C ≤ r·p·L"), numbers) if numbers else None,
        tag("span", tag("b", "Predicted"), forecast) if figures["measured"] else None,
        tag("span", tag("b", "Basis"), predicted["basis"]),
    ]
    return [tag("div.tiles", tiles), tag("p.facts", facts)]


def _tile(
    symbol: str, meaning: str, value: str, n_bytes: float | None = None, basis: str = "exact"
) -> Markup:
    weight = None if n_bytes is None else tag("small", marked(n_bytes, basis, size))
    return tag("div.tile", tag("p.muted", tag("b", symbol), meaning), tag("strong", value), weight)


def _findings(figures: Figures) -> Iterator[Markup]:
    for name, entry in charts.round_entries(figures):
        if excess := sentences.excess(entry, figures):
            yield tag("p.finding.hot", tag("b", name), excess)
        for stage_name, pairs in sentences.lopsided_joins({"stages": [], **entry}, figures).items():
            yield tag("p.finding.hot", tag("b", f"{name}, {stage_name}"), pairs)
    for when, stage in charts.shown_stages(figures):
        if is_overloaded(stage, figures):
            where = f"{when}, {stage['name']}" if when else "Output"
            yield tag("p.finding.hot", tag("b", where), sentences.overload(stage, figures))
    for warning in sentences.warnings(figures):
        yield tag("p.finding.hot", tag("b", "Warning"), warning)
    if memory := " ".join(sentences.memory(figures)):
        yield tag("p.finding", tag("b", "Memory"), memory)
    for advice in figures.get("advice") or []:
        yield tag("p.finding", tag("b", "Advice"), advice)


def _stages(figures: Figures) -> Markup:
    budget, ran = figures.get("budget"), figures["measured"]
    key = legend(
        ("measured", "measured") if ran else None,
        ("forecast" if ran else "predicted", "predicted"),
        ("hot", "overloaded"),
        ("mean", "mean: the ideal load"),
        ("budget", "budget") if budget and budget["unit"] == "rows" else None,
    )
    cards = [_card(when, stage, figures) for when, stage in charts.shown_stages(figures)]
    hidden = len(all_stages(figures)) - len(cards)
    caption = f"Only a loop's first and heaviest turns are shown; {hidden:,} stages are not."
    return _section("Stages", caption if hidden else "", key, tag("div.cards", cards))


def _card(when: str, stage: Figures, figures: Figures) -> Markup:
    load, predicted = load_of(stage), stage["predicted"]
    about = [when, stage["router"], "control" if stage["control"] else "", stage.get("code")]
    facts = {"predicted": f"{marked(predicted.get('L'), predicted['basis'])} ({_basis(predicted)})"}
    if load and stage["measured"]:
        facts["measured"] = count(load.heaviest)
    if stage.get("error") is not None and predicted["basis"] == "estimate":
        facts["error"] = sentences.error_text(stage["error"])
    drawn, word = load is not None and load.basis != "bound", holder(figures)
    if load and drawn:
        facts["mean"] = sentences.mean_text(load)
    return tag(
        "article",
        tag("h3", stage["name"]),
        tag("p.muted", " · ".join(filter(None, about)) or f"What each {word} holds at the end"),
        charts.server_bars(stage, load, figures) if load and drawn else None,
        tag("p.facts", (tag("span", tag("b", name), text) for name, text in facts.items())),
        tag("p.muted", predicted["why"]) if predicted.get("why") else None,
        _heavy_keys(stage, word),
    )


def _basis(predicted: Figures) -> str:
    if is_rehearsed(predicted):
        return "rehearsed"
    if None in (predicted.get("low"), predicted.get("high")):
        return predicted["basis"]
    return f"{predicted['basis']}, {count(predicted['low'])}–{count(predicted['high'])}"


def _heavy_keys(stage: Figures, word: str) -> Markup | None:
    rows = [
        [
            tag("code", key_text(stage.get("key_columns") or [], key["key"])),
            sentences.key_rows(key, stage),
            "–" if key.get("server") is None else str(key["server"]),
        ]
        for key in stage["heavy_keys"][:_MOST_KEYS]
    ]
    return data_table(["heavy key", "rows", word], rows) if rows else None


def _workers(figures: Figures) -> Markup | None:
    rows = sentences.worker_rows(figures)
    if len(rows) < 2:
        return None
    caption = f"{counted(figures['p'], 'server')} on {counted(len(rows), 'worker')}."
    table = data_table(sentences.WORKER_HEADER, rows)
    return _section("Dask workers", caption, tag("div.scroll", table))


def _scaling(scaling: Figures) -> Markup:
    header, *rows = sentences.scaling_rows(scaling)
    return _section(
        sentences.scaling_title(scaling),
        sentences.scaling_verdict(scaling),
        tag(
            "div.cards",
            tag("div", charts.scaling_curves(scaling)),
            tag("div.scroll", data_table(header, rows)),
        ),
    )
