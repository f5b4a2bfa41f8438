import pytest

from mpcflow.io import text_blocks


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
