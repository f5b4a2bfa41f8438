"""The `mpcflow` command."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Sequence

from mpcflow.base.errors import BudgetExceeded, MpcflowError
from mpcflow.cli.arguments import parse
from mpcflow.cli.output import Output, allow_any_encoding
from mpcflow.cli.script import users_traceback
from mpcflow.report.wording import safe

_FAILED, _OVER_BUDGET, _INTERRUPTED, _PIPE_CLOSED = 1, 3, 130, 141


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line, and return its exit status."""
    allow_any_encoding()
    options = parse(argv)
    try:
        output = Output(sys.stdout, options.json, options.html)
        # What the user's code prints must not land in the JSON.
        with contextlib.redirect_stdout(sys.stderr if options.json else sys.stdout):
            try:
                options.command(options, output)
            except BudgetExceeded as error:
                if error.plan is not None:
                    output.show(error.plan.to_dict())
                return _complain(f"over budget: {error}", _OVER_BUDGET)
    except MpcflowError as error:
        return _complain(f"error: {error}{users_traceback(error)}", _FAILED)
    except KeyboardInterrupt:
        _complain("interrupted", _INTERRUPTED)
        if getattr(options, "scheduler", "") is None:
            os._exit(_INTERRUPTED)  # or Python would wait for each task on Dask's threads to end
        return _INTERRUPTED
    except BrokenPipeError:  # as under `| head`; Python would complain again at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _PIPE_CLOSED
    return 0


def _complain(message: str, status: int) -> int:
    print("\n".join(map(safe, f"mpcflow: {message}".split("\n"))), file=sys.stderr)
    return status
