import pytest

from mpcflow.compute.jit.decorator import compiled_loops


@pytest.fixture(params=["plain", pytest.param("compiled", marks=pytest.mark.compiled)])
def both_versions(request):
    """Runs the test once with the plain versions, and once with the compiled loops."""
    with compiled_loops(request.param == "compiled"):
        yield
