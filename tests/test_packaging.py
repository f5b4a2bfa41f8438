"""The shape of the package. Its layers are checked by `lint-imports`."""

import tomllib
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import grimp
import pytest

ROOT = Path(__file__).parents[1]


def test_every_package_is_listed():
    """An editable install finds them all, but a wheel has only those in the list."""
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["tool"]["setuptools"]
    found = {
        ".".join([package, *module.parent.relative_to(ROOT / folder).parts])
        for package, folder in settings["package-dir"].items()
        for module in (ROOT / folder).rglob("*.py")
    }
    assert sorted(settings["packages"]) == sorted(found)


def test_no_modules_import_each_other_in_a_circle():
    """Imports for typing count, and so do those inside a function."""
    graph = grimp.build_graph("mpcflow", cache_dir=None)
    imports = {each: graph.find_modules_directly_imported_by(each) for each in graph.modules}
    assert "mpcflow.operators.sort" in imports
    try:
        TopologicalSorter(imports).prepare()
    except CycleError as error:
        pytest.fail(" imports ".join(reversed(error.args[1])))
