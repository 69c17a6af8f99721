"""Running a command in this process."""

from contextlib import redirect_stderr, redirect_stdout
from io import BytesIO, TextIOWrapper
from types import SimpleNamespace

import pytest

from spiking.cli import main


def run(*arguments, status=0):
    """What it printed, as `stdout` and `stderr`."""
    out, errors = (TextIOWrapper(BytesIO(), "utf-8", write_through=True) for _ in range(2))
    with redirect_stdout(out), redirect_stderr(errors), pytest.raises(SystemExit) as stopped:
        main(list(map(str, arguments)))
    stdout, stderr = (one.buffer.getvalue().decode() for one in (out, errors))
    assert (stopped.value.code or 0) == status, stderr
    return SimpleNamespace(stdout=stdout, stderr=stderr)
