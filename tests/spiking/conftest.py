from importlib.metadata import EntryPoint

import pytest

from tests.tiny import column, write_bin


@pytest.fixture
def tiny_installed(monkeypatch):
    """The model names `tiny` and `twin`, as if a package had registered them."""
    from spiking.models import registry

    added = {name: EntryPoint(name, "tests.tiny:Tiny", "") for name in ("tiny", "twin")}
    points = registry._registered() | added
    monkeypatch.setattr(registry, "_registered", lambda: points)


@pytest.fixture
def class_folders(tmp_path):
    """Ten files of the class `left`, and ten of `right`."""
    for label, x in (("left", 1), ("right", 9)):
        for number in range(10):
            write_bin(tmp_path / "sides" / label / f"{number}.bin", column(x, seed=number))
    return tmp_path / "sides"
