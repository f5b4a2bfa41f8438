import dask
import pytest

from tests.dask_jobs.jobs import Tables


@pytest.fixture(scope="package")
def tables(tmp_path_factory):
    return Tables(tmp_path_factory.mktemp("tables"))


@pytest.fixture(autouse=True)
def by_tasks():
    with dask.config.set({"dataframe.shuffle.method": "tasks", "scheduler": "sync"}, num_workers=1):
        yield


@pytest.fixture
def no_advice(monkeypatch):
    """Advice takes longer than the prediction, since it predicts several other jobs."""
    monkeypatch.setattr("mpcflow.dask_jobs.explanation.advise", lambda *_: [])
