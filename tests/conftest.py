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
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def cluster():
    """A client of two worker processes. It is not the default one: pass it as `client=`."""
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=2, scheduler_kwargs={"dashboard": False}, **options) as workers,
        Client(workers, set_as_default=False) as client,
    ):
        yield client
