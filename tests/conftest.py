import gc
import os

import dask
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

# Idle clusters would spend a good part of a core on watching themselves.
os.environ.update(
    DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED="False",
    DASK_DISTRIBUTED__ADMIN__TICK__INTERVAL="500ms",
    DASK_DISTRIBUTED__ADMIN__SYSTEM_MONITOR__INTERVAL="5s",
    DASK_DISTRIBUTED__ADMIN__SYSTEM_MONITOR__GIL__ENABLED="False",
)
dask.config.refresh()


def pytest_collection_finish():
    """Thousands of tests and their modules need not be searched for garbage again and again."""
    gc.freeze()
    gc.set_threshold(20_000, 20, 20)


@pytest.fixture(scope="session")
def cluster():
    """A client of two worker processes. It is not the default one: pass it as `client=`."""
    from tests.helpers import CLUSTER

    with LocalCluster(**CLUSTER) as workers, Client(workers, set_as_default=False) as client:
        yield client
