import pytest
from distributed import Client, LocalCluster
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite("tests.helpers")

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=15,
    suppress_health_check=list(HealthCheck),
)
settings.register_profile(
    "long", settings.get_profile("seeded"), derandomize=False, max_examples=500, print_blob=True
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def cluster():
    """A client of two worker processes. It is not the default one: pass it as `client=`."""
    from tests.helpers import CLUSTER

    with LocalCluster(**CLUSTER) as workers, Client(workers, set_as_default=False) as client:
        yield client
