import json
import os
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from spiking.cli import main
from spiking.data import Dataset
from spiking.errors import SpikingError
from spiking.evaluate import Results, cluster, compare, workers
from spiking.models import load
from tests.held import Held
from tests.tiny import Tiny, column

distributed = pytest.importorskip("distributed")
pytestmark = pytest.mark.usefixtures("tiny_installed")

ROOT = Path(__file__).parents[3]
LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}


@pytest.fixture(scope="module")
def data():
    """Classes that overlap, so that each fold has errors of its own."""
    columns = np.random.default_rng(0).integers(0, 6, 40) + [0, 3] * 20
    return Dataset([column(x, seed=seed) for seed, x in enumerate(columns)], ["a", "b"] * 20)


@pytest.fixture(scope="module")
def real_cluster():
    """A scheduler's address, and its two worker processes by id."""
    with distributed.LocalCluster(n_workers=0, **LOOPBACK) as scheduler:
        command = [sys.executable, "-m", "distributed.cli.dask_worker", scheduler.scheduler_address]
        command += ["--nthreads=1", "--no-nanny", "--no-dashboard", "--host=127.0.0.1"]
        command += ["--dashboard-address=127.0.0.1:0"]
        processes = [subprocess.Popen(command, cwd=ROOT) for _ in range(2)]
        try:
            scheduler.wait_for_workers(2, timeout=120)
            yield scheduler.scheduler_address, {process.pid: process for process in processes}
        finally:
            for process in processes:
                process.kill()
                process.wait()


def predictions(results):
    return {name: [run.predicted for run in one.runs] for name, one in results.models.items()}


def test_a_killed_worker_costs_only_its_unfinished_run(real_cluster, data, tmp_path):
    address, processes = real_cluster
    (log := tmp_path / "log").mkdir()
    out = tmp_path / "out"

    def kill_the_worker_that_is_held():
        deadline = time.monotonic() + 120
        while not (log / "held").is_symlink() and time.monotonic() < deadline:
            time.sleep(0.02)
        # A result that is still on its way would die with the worker, and rightly be made again.
        deadline = time.monotonic() + 10
        while len(list(out.glob("models/held-*"))) < 3 and time.monotonic() < deadline:
            time.sleep(0.02)
        victim = int((log / "held").readlink().name)
        processes[victim].kill()
        return victim

    models = {"tiny": Tiny(), "held": Held(log=str(log))}
    with ThreadPoolExecutor(1) as killer, cluster(address):
        killing = killer.submit(kill_the_worker_that_is_held)
        results = compare(data, models, folds=4, out=out)
    fits = [int(path.stem) for path in log.glob("*.fit-*")]
    assert len(fits) == 4 + 1 and fits.count(killing.result()) == 2
    serial = compare(data, {"tiny": Tiny(), "held": Tiny()}, folds=4)
    assert predictions(results) == predictions(serial)
    assert 0.5 < results.models["held"].accuracy == serial.models["held"].accuracy < 1
    assert load(out / "models" / "tiny-fold4.safetensors").predict([column(0)]) == ["a"]


def test_a_failure_on_a_worker_is_explained_and_spares_the_others(real_cluster, data):
    with cluster(real_cluster[0]):
        results = compare(data, {"broken": Tiny(trouble="crash"), "tiny": Tiny()}, folds=2)
    assert list(results.models) == ["tiny"]
    assert results.failures["broken"].startswith("RuntimeError: out of memory (tiny.py")


def test_the_command_runs_on_a_cluster_and_resumes_without(real_cluster, class_folders, capsys):
    out = class_folders.with_name("out")
    command = ["compare", str(class_folders), "--models=tiny", "--folds=2", f"--out={out}"]
    for more in (["--cluster", real_cluster[0]], []):
        with pytest.raises(SystemExit, match="0"):
            main(command + more)
    assert "Reusing 2 finished runs of 2" in capsys.readouterr().err
    assert all("Dask" in run.machine for run in Results.load(out).models["tiny"].runs)


def test_a_paper_gives_the_same_table_on_a_cluster(real_cluster, class_folders):
    tables = []
    for name, more in [("serial", []), ("spread", ["--cluster", real_cluster[0]])]:
        out = class_folders.with_name(name)
        command = ["reproduce", "cifar10-dvs", str(class_folders), "--models=knn", "--folds=2"]
        with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit, match="0"):
            if more:
                patch.delattr("spiking.evaluate.job.clone")  # so that only the workers can train
            main([*command, f"--out={out}", *more])
        rows = json.loads((out / "cifar10-dvs.json").read_text())["table4"]
        tables.append([(row, [fold["accuracy"] for fold in rows[row]["folds"]]) for row in rows])
    assert tables[0] == tables[1] and len(tables[0]) == 9


def test_a_worker_with_other_code_is_refused(real_cluster, data, monkeypatch):
    monkeypatch.setattr(workers, "code_digest", lambda: "edited")
    with cluster(real_cluster[0]), pytest.raises(SpikingError, match="different code"):
        compare(data, ["tiny"], folds=2)


def test_large_tasks_wait_their_turn(real_cluster, monkeypatch):
    monkeypatch.setattr(workers, "_MAX_QUEUED_BYTES", 1)
    numbers = iter(range(6))
    with cluster(real_cluster[0]):
        ended = workers.outcomes((number, partial(pow, number, 2)) for number in numbers)
        values = [next(ended).value]
        assert numbers.__length_hint__() >= 4
        values += [outcome.value for outcome in ended]
    assert sorted(values) == [0, 1, 4, 9, 16, 25]


def test_a_local_worker_is_a_process_with_its_own_gpu(monkeypatch):
    monkeypatch.setattr(workers, "_visible_gpus", lambda: ["3", "5"])
    before = dict(os.environ)
    with cluster(workers=1):
        gpu = partial(os.getenv, "CUDA_VISIBLE_DEVICES")
        found = {one.key: one.value for one in workers.outcomes([("id", os.getpid), ("gpu", gpu)])}
    assert found["id"] not in (None, os.getpid()) and found["gpu"] == "3"
    assert dict(os.environ) == before and not workers.on_cluster()


def test_workers_share_out_cores_and_gpus():
    shares = workers.worker_environments(3, 16, ["4", "6"])
    assert [share["CUDA_VISIBLE_DEVICES"] for share in shares] == ["4", "6", "4"]
    assert {share["OMP_NUM_THREADS"] for share in shares} == {"5"}
    assert "CUDA_VISIBLE_DEVICES" not in workers.worker_environments(1, 2, [])[0]


def test_mistakes_are_named(monkeypatch):
    monkeypatch.setattr(workers, "_CONNECT_SECONDS", 0.2)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{silent.getsockname()[1]}"
        for given, message in [
            ({"address": address}, "No Dask scheduler answers"),
            ({"address": address, "workers": 1}, "not both"),
            ({"workers": 10**6}, "cannot have"),
        ]:
            with pytest.raises(SpikingError, match=message), cluster(**given):
                pass
