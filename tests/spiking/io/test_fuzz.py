import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.skipif(sys.platform != "linux", reason="the cap on memory needs Linux")
def test_mutated_files_never_crash_hang_or_index_out_of_bounds():
    command = [sys.executable, "-m", "tests.spiking.io.fuzz"]
    result = subprocess.run(command, cwd=Path(__file__).parents[3], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "refused" in result.stdout
