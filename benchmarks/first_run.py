"""What a newcomer waits for: each first job with an empty kernel cache, and then again.

    python -m benchmarks.first_run [--against OTHER_CHECKOUT] [--runs 3]

The first run should take at most 1.5 times as long as the second.
"""

import argparse
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
JOBS = {"demo": None, "README": "README.md", "tutorial": "docs/tutorial.md"}


def python_in(page: Path) -> str:
    """The page's blocks as one file, with nothing between them, as a reader counts their lines."""
    return "".join(re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.S | re.M))


def first_and_second(job: str, checkout: Path) -> tuple[float, float]:
    """The seconds of two runs that share a new cache, each in a new process."""
    page = JOBS[job]
    command = ["-c", python_in(checkout / page)] if page else ["-m", "mpcflow", "demo"]
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {"PYTHONPATH": str(checkout), "NUMBA_CACHE_DIR": folder}

        def seconds() -> float:
            started = time.perf_counter()
            subprocess.run(
                [sys.executable, *command],
                cwd=folder,
                env=environment,
                stdout=subprocess.DEVNULL,
                check=True,
            )
            return time.perf_counter() - started

        return seconds(), seconds()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", type=Path, help="also time the demo of this checkout")
    parser.add_argument("--runs", type=int, default=3, help="pairs of runs for each median")
    options = parser.parse_args()

    def timed(label: str, job: str, checkout: Path) -> float:
        pairs = [first_and_second(job, checkout) for _ in range(options.runs)]
        first, second = map(statistics.median, zip(*pairs, strict=True))
        print(f"| {label} | {first:.1f} s | {second:.1f} s | {first / second:.2f} |", flush=True)
        return second

    print("| Job | First run | Second run | First / second |\n|---|---|---|---|")
    ours = {job: timed(job, job, ROOT) for job in JOBS}
    if options.against:
        theirs = timed("the other checkout's demo", "demo", options.against.resolve())
        print(f"\nThe demo's second run takes {ours['demo'] / theirs:.2f} of the other's time.")


if __name__ == "__main__":
    main()
