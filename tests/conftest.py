import gc
import os
import shutil
from pathlib import Path

import pytest
from hypothesis import settings

# Triton reads this when it is first imported, which a peer's test may do before ours.
if not shutil.which("nvidia-smi"):
    os.environ["TRITON_INTERPRET"] = "1"

# With so many libraries loaded, the collector would take a tenth of the time.
gc.set_threshold(50_000, 10, 1000)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPIKING_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def real_data():
    """The folder of public recordings, which state no licence and so are not in the project."""
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip(f"the real recordings are not at {folder}")
    return folder
