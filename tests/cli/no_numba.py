"""Showing that none of a command's processes imports numba."""

from contextlib import contextmanager


@contextmanager
def numba_forbidden(folder):
    """For a command that has `folder` on its path. A mark is left even if the error is caught."""
    (folder / "numba.py").write_text(
        "open(__file__ + '.imported', 'w').close()\nraise ImportError('a small job needs numba')\n"
    )
    yield
    assert not (folder / "numba.py.imported").exists(), "numba was imported"
