import shutil

import pytest

import mpcflow as mf
from mpcflow.report.html.page import notebook_html, plan_html, scaling_html
from tests.report import samples

MARKUP = "</svg><script>alert(1)</script>"
OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None:
        pytest.skip("there is no chromium on PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=OFFLINE)


@pytest.fixture
def show(browser, tmp_path):
    """Opens a page, which must log nothing, ask nothing and fetch nothing but itself."""
    page, path, events = browser.new_page(), tmp_path / "page.html", []
    for kind in ("console", "pageerror", "dialog"):
        page.on(kind, lambda event: events.append(event))
    page.on("request", lambda request: request.url == path.as_uri() or events.append(request))

    def opened(html):
        path.write_text(html, encoding="utf-8")
        page.goto(path.as_uri())
        return page

    yield opened
    page.close()
    assert events == []


@pytest.mark.parametrize("p", [4, 64, 4096])
def test_the_overloaded_server_stands_out(show, p):
    budget = {"unit": "rows", "limit": 10**6}
    html = plan_html(samples.skewed(p, ran=True, budget=budget, scaling=[samples.speedup()]))
    page = show(html)
    hot = page.locator(".heat rect.hot")
    assert hot.text_content().startswith(f"server {11 % p}")
    assert hot.bounding_box()["width"] >= 4
    assert "customer_id = null" in page.locator(".finding.hot").last.inner_text()
    assert page.locator(".box").count() == 8
    assert page.locator("path.budget").count() >= 1
    assert page.locator("circle.all").count() == 7
    assert len(html) < 500_000


def test_light_and_dark(show):
    page, seen = show(plan_html(samples.looping(8))), {}
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        seen[scheme] = page.evaluate(
            """() => ["backgroundColor", "color"].map(
                name => +getComputedStyle(document.body)[name].match(/\\d+/)[0])"""
        )
    assert seen["light"][0] > 200 > 50 > seen["light"][1]
    assert seen["dark"][0] < 50 < 200 < seen["dark"][1]


def test_long_names_fit_a_narrow_window(show):
    page = show(plan_html(samples.skewed(64, ran=True, name="n" * 200, column="c" * 200)))
    page.set_viewport_size({"width": 400, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 400


@pytest.mark.parametrize("length", [0, 60])
def test_every_stage_shows_a_name_of_its_own_and_its_line(show, length):
    figures, names = samples.look_alikes(length)
    page = show(plan_html(figures))
    assert len(set(page.locator(".box.data .name").all_text_contents())) == len(names) + 1
    assert page.locator("h3").all_inner_texts() == [*names, "output"]
    cut_off = "labels => labels.filter(each => each.scrollWidth > each.clientWidth).length"
    assert page.locator(".heat .label").evaluate_all(cut_off) == 0
    assert "job.py:8" in page.locator("article").nth(1).inner_text()


def test_data_stays_text_on_the_page_and_in_a_notebook(show):
    keys = mf.from_data({MARKUP: [MARKUP] * 1000})
    report = keys.shuffle(MARKUP, name=f'">{MARKUP}').plan(8).run().report
    page = show(report.to_html())
    assert f'{MARKUP} = "{MARKUP}"' in page.locator("code").first.inner_text()
    assert page.locator("script").count() == 0

    page = show(f'<meta charset="utf-8"><link rel="icon" href="data:,">{report._repr_html_()}')
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgba(0, 0, 0, 0)"
    assert MARKUP in page.frame_locator("iframe").locator("code").first.inner_text()


def test_scaling_page(show):
    page = show(scaling_html(samples.speedup()))
    assert "δ = 0.67" in page.inner_text("main")
    assert page.locator("tbody tr").count() == 7


def test_the_frame_allows_no_script():
    assert notebook_html('<p title="a">').startswith('<iframe sandbox="" ')
    assert "<p" not in notebook_html('<p title="a">')
