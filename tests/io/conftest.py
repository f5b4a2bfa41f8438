import subprocess
import sys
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


S3_SERVER = """
import logging, sys
from moto.server import ThreadedMotoServer
logging.disable(logging.INFO)
server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
server.start()
print(server.get_host_and_port()[1], flush=True)
sys.stdin.read()
"""


@pytest.fixture(scope="session")
def s3():
    """The storage options of an S3 server on this machine.

    It has a process of its own, since deltalake may hold the GIL while it waits for an answer.
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with (
        pytest.MonkeyPatch.context() as patch,
        subprocess.Popen([sys.executable, "-c", S3_SERVER], **pipes) as server,
    ):
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        url = f"http://127.0.0.1:{int(server.stdout.readline())}"
        yield {
            "endpoint_url": url,
            "key": "testing",
            "secret": "testing",
            "client_kwargs": {"region_name": "eu-west-1"},
            "config_kwargs": {"defaults_mode": "standard", "proxies": {}},
        }
        server.kill()


@pytest.fixture
def bucket(s3):
    fs, name = fsspec.filesystem("s3", **s3), uuid.uuid4().hex
    fs.mkdir(name)
    return fs, f"s3://{name}"
