import os
import sys
import tempfile
from pathlib import Path

import pytest

from spiking.utils import kernel_cache


@pytest.fixture
def chosen(tmp_path, monkeypatch):
    """The folder that Numba is given, if only those named `writable` can be written to."""
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.delitem(sys.modules, "numba", raising=False)

    def choose(*writable):
        with monkeypatch.context() as patch:
            patch.setenv("NUMBA_CACHE_DIR", "")
            patch.setattr(kernel_cache, "_can_write", lambda folder: folder.name in writable)
            kernel_cache.ensure_kernel_cache()
            return os.environ["NUMBA_CACHE_DIR"]

    return choose


def test_numba_is_left_alone_where_it_has_a_place(chosen):
    assert chosen("utils") == chosen("numba") == ""


def test_with_no_place_every_run_gets_the_same_private_folder(chosen, tmp_path):
    folder = Path(chosen())
    assert folder == Path(chosen()) and folder.parent == tmp_path
    folder.chmod(0o777)
    assert Path(chosen()) != folder
