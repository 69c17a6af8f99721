"""The project as a stranger installs it: from a wheel, outside the checkout, with no extras."""

import ast
import json
import os
import shutil
import subprocess
import sys
from importlib.metadata import distribution, packages_distributions
from zipfile import ZipFile

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import spiking
from tests.bars import bar, trained
from tests.installing import PROJECT, ROOT, bare_environment
from tests.tiny import column, write_bin

PACKAGES = ("spiking", "baselines", "hw")
PIP = (sys.executable, "-m", "pip", "--quiet")


def sources():
    files = (path for package in PACKAGES for path in (ROOT / package).rglob("*"))
    return [path for path in files if path.is_file() and "__pycache__" not in path.parts]


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    copy = tmp_path_factory.mktemp("source")
    for path in [*sources(), *(path for path in ROOT.iterdir() if path.is_file())]:
        (copy / path.relative_to(ROOT)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, copy / path.relative_to(ROOT))
    subprocess.run([*PIP, "wheel", "--no-deps", "--no-build-isolation", "."], cwd=copy, check=True)
    return next(copy.glob("*.whl"))


@pytest.fixture(scope="module")
def installed(wheel, tmp_path_factory):
    """Runs a program of the new environment, in a folder that has a data set called `sides`."""
    home = tmp_path_factory.mktemp("user")
    python = bare_environment(home / "environment")
    subprocess.run([*PIP, "--python", python, "install", "--no-index", wheel], check=True)
    for seed, (label, x) in enumerate([("left", 1), ("right", 9)] * 10):
        write_bin(home / "sides" / label / f"{seed}.bin", column(x, seed=seed))
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}

    def run(program, *arguments):
        command = [python.with_name(program), *arguments]
        return subprocess.run(command, cwd=home, env=environment, capture_output=True, text=True)

    run.home = home
    return run


def test_the_wheel_holds_every_file_of_the_packages_and_no_other(wheel):
    held = {name for name in ZipFile(wheel).namelist() if ".dist-info/" not in name}
    assert held == {path.relative_to(ROOT).as_posix() for path in sources()}


def test_the_main_job_runs_with_no_extras(installed):
    done = installed("spiking", "compare", "sides", "--out=out", "--set=channels=16")
    assert done.returncode == 0, done.stderr
    results = json.loads((installed.home / "out" / "results.json").read_text())
    accuracies = {name: model["accuracy"] for name, model in results["models"].items()}
    assert accuracies == {"snn": 1, "cnn": 1}
    assert "data:image" in (installed.home / "out" / "report.html").read_text()


def test_every_command_loads_and_a_missing_extra_is_named(installed):
    listed = installed("spiking", "--help").stdout.split()
    assert set(PROJECT["entry-points"]["spiking.commands"]) <= set(listed)
    done = installed("spiking", "compare", "sides", "--models=knn", "--workers=1")
    assert done.returncode == 1 and done.stderr.endswith("pip install '.[cluster]'\n")


def test_a_board_predicts_and_detects_with_no_torch(tmp_path):
    needs = (ROOT / "requirements-board.txt").read_text().splitlines()[1:]
    assert set(needs) < set(PROJECT["dependencies"])
    python = bare_environment(tmp_path / "environment", requirements=needs)
    trained("snn").save(tmp_path / "snn.safetensors")
    trained("cnn").save(tmp_path / "cnn.safetensors")
    spiking.write(tmp_path / "clip.aedat4", bar("down", 50))
    (tmp_path / "project").mkdir()
    for path in (*map(ROOT.joinpath, PACKAGES), distribution("spiking-vision")._path):
        (tmp_path / "project" / path.name).symlink_to(path.resolve())

    def run(*arguments):
        command = [python, "-c", "from spiking.cli import main; main()", *arguments]
        environment = os.environ | {"PYTHONPATH": "project"}
        return subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )

    assert subprocess.run([python, "-c", "import torch"], capture_output=True).returncode == 1
    for name, *more in (["predict"], ["detect"], ["live", "--fast", "--source"]):
        done = run(name, "snn.safetensors", *more, "clip.aedat4")
        assert "down" in done.stdout, done.stderr
    done = run("predict", "cnn.safetensors", "clip.aedat4")
    assert done.returncode == 1 and "needs torch" in done.stderr and "Traceback" not in done.stderr


def test_no_module_imports_anothers_private_names():
    for path in (p for p in sources() if p.suffix == ".py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith(PACKAGES):
                names = [*node.module.split("."), *(alias.name for alias in node.names)]
                assert not any(name.startswith("_") for name in names), path


def test_every_import_is_declared():
    extras = PROJECT["optional-dependencies"]
    for_users = extras.keys() - {"dev", "benchmarks"}
    listed = [*PROJECT["dependencies"], *(text for extra in for_users for text in extras[extra])]
    declared = {canonicalize_name(Requirement(text).name) for text in listed}
    # `dask[distributed]` names the first, torch pins its own Triton, and Numba its own llvmlite.
    declared |= {"distributed", "triton", "llvmlite"}
    declared |= {"sinabs"}  # its pinned nir rules out an extra
    providers, undeclared = packages_distributions(), {}
    # Lava's scripts run in an environment of their own.
    for path in (p for p in sources() if p.suffix == ".py" and p.parent.name != "scripts"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            modules = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
            if isinstance(node, ast.ImportFrom) and not node.level:
                modules = [node.module]
            for top in {module.split(".")[0] for module in modules}:
                names = set(map(canonicalize_name, providers.get(top, [top])))
                if top not in {*sys.stdlib_module_names, *PACKAGES} and not names & declared:
                    undeclared[top] = str(path.relative_to(ROOT))
    assert not undeclared
