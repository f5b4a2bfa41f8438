import uuid

import fsspec
import pytest

from mpcflow.io.text import blocks as text_blocks


@pytest.fixture
def saved(tmp_path):
    """`saved(text, name)` writes a file and gives its path."""

    def save(content, name="data.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


@pytest.fixture
def large(monkeypatch):
    """Text of more than a few kB counts as large: it is probed, and split by bytes."""
    sizes = {"WHOLE_BYTES": 2000, "PROBES": 2, "PROBE_BYTES": 500, "BLOCK_BYTES": 1000}
    for name, size in sizes.items():
        monkeypatch.setattr(text_blocks, name, size)


@pytest.fixture(scope="session")
def s3():
    """The storage options of an S3 server on this machine."""
    pytest.importorskip("s3fs")
    server = pytest.importorskip("moto.server").ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        server.start()
        url = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
        yield {
            "endpoint_url": url,
            "key": "testing",
            "secret": "testing",
            "client_kwargs": {"region_name": "eu-west-1"},
            "config_kwargs": {"defaults_mode": "standard", "proxies": {}},
        }
        server.stop()


@pytest.fixture
def bucket(s3):
    fs, name = fsspec.filesystem("s3", **s3), uuid.uuid4().hex
    fs.mkdir(name)
    return fs, f"s3://{name}"
