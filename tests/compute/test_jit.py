import runpy
import subprocess
import sys
from functools import partial

import locket
import numba
import pytest

from mpcflow.compute.jit import cache as code_cache
from mpcflow.compute.jit.decorator import compiled, compiled_loops

pytestmark = pytest.mark.compiled


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Gives the loop as a new process has it, once the cache holds two signatures."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    source = tmp_path / "loop.py"
    source.write_text("def twice(x):\n    return x + x\n")
    function = runpy.run_path(str(source), run_name=__name__)["twice"]
    first = compiled(function)
    assert (first(2), first(0.25)) == (4, 0.5)
    return lambda: compiled(function)


def loads_from_disk(loop):
    announced = []
    with compiled_loops(True, announce=lambda: announced.append(True)):
        assert (loop(2), loop(0.25)) == (4, 0.5)
    assert bool(announced) == bool(loop._dispatcher.stats.cache_misses)
    return not announced


@pytest.mark.parametrize(("pattern", "content"), [("*.nbi", b""), ("*.nbc", b"\x80\x05junk")])
def test_a_damaged_cache_is_made_anew(pattern, content, start, tmp_path):
    for file in tmp_path.rglob(pattern):
        file.write_bytes(content)
    assert not loads_from_disk(start())
    assert loads_from_disk(start())


def test_the_code_of_another_signature_is_not_run(start, tmp_path):
    first, second = sorted(tmp_path.rglob("*.nbc"))
    first.write_bytes(second.read_bytes())
    assert not loads_from_disk(start())
    assert loads_from_disk(start())


def test_a_cache_that_cannot_be_written_is_done_without(start, tmp_path):
    (index,) = tmp_path.rglob("*.nbi")
    index.unlink()
    index.mkdir()
    assert not loads_from_disk(start())


def test_no_file_is_touched_while_another_has_the_lock(start, tmp_path, monkeypatch):
    monkeypatch.setattr(code_cache, "_PATIENCE_SECONDS", 0)
    (lock,) = tmp_path.rglob("*.lock")
    with locket.lock_file(str(lock)):
        assert start()(1j) == 2j
    assert len(list(tmp_path.rglob("*.nbc"))) == 2
    assert loads_from_disk(start())


RACER = """
import sys, time
import numba
from mpcflow.compute.jit.decorator import compiled, compiled_loops

@compiled
def twice(x):
    return x + x

def announce():
    print("compiling")
    time.sleep(0.5)

print("ready", flush=True)
input()
with compiled_loops(True, announce=announce):
    print(twice(21))
"""


def test_of_two_processes_that_need_a_loop_at_once_only_one_compiles_it(tmp_path):
    script = tmp_path / "racer.py"
    script.write_text(RACER)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    start = partial(subprocess.Popen, [sys.executable, script], **pipes)
    with start() as one, start() as other:
        assert [racer.stdout.readline() for racer in (one, other)] == ["ready\n"] * 2
        for racer in (one, other):
            racer.stdin.write("\n")
        said = sorted(racer.stdout.read() for racer in (one, other))
    assert said == ["42\n", "compiling\n42\n"]
