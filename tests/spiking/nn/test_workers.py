import subprocess
from unittest.mock import Mock

import numba

from spiking.nn.cpu import workers


def test_a_second_process_compiles_the_kernel_only_if_it_is_not_cached(monkeypatch, tmp_path):
    workers._compiled_worker()
    monkeypatch.setattr(workers, "Popen", started := Mock())
    monkeypatch.setattr(workers, "_compilers", [])
    monkeypatch.setattr(workers, "core_count", lambda: 2)
    workers.start_compiling()
    started.assert_not_called()

    with monkeypatch.context() as patch:
        patch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
        workers.start_compiling()
        workers.start_compiling()
    started.assert_called_once()
    (tmp_path / "numba.py").write_text("raise SystemExit('the working folder was imported')")
    subprocess.run(started.call_args.args[0], cwd=tmp_path, check=True)
