"""The code in the manual runs, its links lead somewhere, and the reference is whole."""

import inspect
import re
import subprocess
import sys
from pathlib import Path

import nbclient
import nbformat
import pytest

import mpcflow
import mpcflow.operators
from benchmarks.first_run import python_in
from tests.cli.no_numba import numba_forbidden

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FIRST_PAGES = [ROOT / "README.md", ROOT / "docs" / "tutorial.md"]


def printed_by(page, folder):
    (folder / "example.py").write_text(python_in(page), "utf-8")
    command = [sys.executable, "example.py"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if python_in(page) and page not in FIRST_PAGES],
    ids=lambda page: page.name,
)
def test_the_code_of_a_page_runs_from_top_to_bottom(page, tmp_path):
    printed_by(page, tmp_path)


@pytest.mark.parametrize("page", FIRST_PAGES, ids=lambda page: page.name)
def test_a_first_page_prints_what_it_shows_and_needs_no_compiler(page, tmp_path):
    with numba_forbidden(tmp_path):
        printed = printed_by(page, tmp_path)
    for shown in re.findall(r"^```text\n(.*?)^```", page.read_text("utf-8"), re.S | re.M):
        assert shown in printed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def public_names():
    for module in (mpcflow, mpcflow.operators):
        for name in module.__all__:
            yield name, (value := getattr(module, name))
            if inspect.isclass(value):
                for base in (each for each in value.__mro__ if "mpcflow" in each.__module__):
                    members = vars(base).items()
                    yield from (
                        (n, getattr(value, n))
                        for n, m in members
                        if n[0] != "_" and hasattr(m, "__get__")
                    )


def test_every_public_name_has_a_docstring_and_a_place_in_the_reference():
    reference = "".join(
        (ROOT / "docs" / page).read_text("utf-8") for page in ("api.md", "expressions.md")
    )
    mentioned = set(re.findall(r"\w+", " ".join(re.findall(r"`([^`\n]+)`", reference))))
    assert [name for name, _ in public_names() if name not in mentioned] == []
    assert [name for name, value in public_names() if not inspect.getdoc(value)] == []


def test_the_example_notebook_runs_and_shows_its_pages(tmp_path):
    notebook = nbformat.read(ROOT / "examples" / "tour.ipynb", as_version=4)
    nbclient.NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    shown = [
        output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", [])
    ]
    assert sum("<iframe" in each.get("text/html", "") for each in shown) == 3
