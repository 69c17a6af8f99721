"""A stored run is reused only while its code, data and model file are unchanged."""

import importlib
import os
import shutil
import sys

import numpy as np
import pytest
from PIL import Image

from spiking.data.simulated import simulated
from spiking.errors import SpikingError
from spiking.evaluate import compare
from spiking.evaluate.job import Job
from spiking.simulate import Rig
from tests.tiny import Tiny, column, write_bin

pytestmark = pytest.mark.usefixtures("tiny_installed")

MODEL = """
from tests.tiny import Tiny
{imports}

class Own(Tiny):
    def notes(self):
        {lazy}
        return [str({value})]
"""
# How the model gets at GAIN, the file that defines it, and any files in between.
IMPORTS = {
    "direct": (("import own_gain", "", "own_gain.GAIN"), "own_gain.py", {}),
    "constant": (("from own_gain import GAIN", "", "GAIN"), "own_gain.py", {}),
    "indirect": (
        ("from own_helper import GAIN", "", "GAIN"),
        "own_gain.py",
        {"own_helper.py": "from own_gain import *"},
    ),
    "in a method": (("", "import own_gain", "own_gain.GAIN"), "own_gain.py", {}),
    "relative": (
        ("from own_tools import GAIN", "", "GAIN"),
        "own_tools/deep/gain.py",
        {"own_tools/__init__.py": "from .deep.gain import GAIN"},
    ),
    "namespace": (("from own_tools import gain", "", "gain.GAIN"), "own_tools/gain.py", {}),
    "by name": (
        ("import importlib", "", "importlib.import_module('own_gain').GAIN"),
        "own_gain.py",
        {},
    ),
    "computed": (("gain = __import__('own_' + 'gain')", "", "gain.GAIN"), "own_gain.py", {}),
}


@pytest.fixture
def runs(monkeypatch):
    started, run = [], Job.run
    monkeypatch.setattr(Job, "run", lambda job: started.append(job.fold) or run(job))
    return started


class Project:
    """A user's folder of modules, and the comparison of the model in it."""

    def __init__(self, folder, data):
        self.folder, self.data = folder, data

    def write(self, name, text):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_text(text)

    def create(self, style):
        (imports, lazy, value), self.gain_file, others = IMPORTS[style]
        model = MODEL.format(imports=imports, lazy=lazy, value=value)
        for name, text in (others | {"own_model.py": model, self.gain_file: "GAIN = 1"}).items():
            self.write(name, text)

    def restart(self):
        for name in [name for name in sys.modules if name.startswith("own_")]:
            del sys.modules[name]
        importlib.invalidate_caches()

    def gain(self):
        models = {"own": importlib.import_module("own_model").Own()}
        results = compare(self.data, models, out=self.folder / "out", costs=False)
        return int(results.models["own"].notes[0])


@pytest.fixture
def project(tmp_path, class_folders, monkeypatch):
    (folder := tmp_path / "code").mkdir()
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (made := Project(folder, class_folders)).restart()
    yield made
    made.restart()


@pytest.mark.parametrize("style", IMPORTS)
def test_editing_an_imported_module_trains_again_and_editing_another_does_not(project, runs, style):
    project.create(style)
    assert project.gain() == 1
    project.write("own_plots.py", "COLOUR = 'red'")
    project.restart()
    assert (project.gain(), project.gain(), len(runs)) == (1, 1, 1)
    project.write(project.gain_file, "GAIN = 2")
    project.restart()
    assert project.gain() == 2


@pytest.mark.parametrize("has_compared", [True, False])
def test_a_run_of_code_that_was_not_reloaded_is_not_stored_as_the_new_code(project, has_compared):
    project.create("direct")
    sys.dont_write_bytecode = has_compared
    project.gain() if has_compared else importlib.import_module("own_model")
    project.write("own_gain.py", "GAIN = 20")
    assert project.gain() == 1
    project.restart()
    assert project.gain() == 20


def test_a_module_edited_before_its_lazy_import_fails_the_run(project, monkeypatch):
    project.create("in a method")
    fit = Tiny.fit
    monkeypatch.setattr(Tiny, "fit", lambda *a: project.write("own_gain.py", "GAIN = 2") or fit(*a))
    with pytest.raises(SpikingError, match=r"own_gain\.py is not the version"):
        project.gain()


def change_in_second_run(patch, change):
    run = Job.run
    patch.setattr(Job, "run", lambda job: (job.fold == 1 and change()) or run(job))


@pytest.mark.parametrize("is_restored_at_once", [False, True])
def test_a_run_during_which_a_file_changed_is_discarded(
    class_folders, tmp_path, runs, is_restored_at_once
):
    file, kept, out = class_folders / "left" / "0.bin", tmp_path / "kept", tmp_path / "out"
    shutil.copy2(file, kept)

    def change():
        write_bin(file, column(9, seed=70))
        if is_restored_at_once:
            shutil.copy2(kept, file)

    with (
        pytest.MonkeyPatch.context() as patch,
        pytest.raises(SpikingError, match=r"0\.bin changed"),
    ):
        change_in_second_run(patch, change)
        compare(class_folders, ["tiny"], folds=2, out=out)
    shutil.copy2(kept, file)
    assert compare(class_folders, ["tiny"], folds=2, out=out).models["tiny"].accuracy == 1
    assert runs == [0, 1, 1]


def test_the_images_of_a_simulated_set_are_watched(tmp_path, monkeypatch):
    random = np.random.default_rng(0)

    def draw(name="a/0.png"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        Image.fromarray(random.integers(0, 256, (8, 8), np.uint8)).save(tmp_path / name)

    for name in ("a/0.png", "a/1.png", "b/0.png", "b/1.png"):
        draw(name)
    change_in_second_run(monkeypatch, draw)
    with pytest.raises(SpikingError, match=r"0\.png changed"):
        compare(simulated(tmp_path, rig=Rig((16, 16), loops=1)), ["tiny"], folds=2)


@pytest.mark.parametrize("damage", ["cut off", "zeroed", "another model"])
def test_a_run_whose_model_file_is_damaged_trains_again(class_folders, tmp_path, runs, damage):
    compare(class_folders, {"one": Tiny(), "two": Tiny(epochs=3)}, out=tmp_path / "out")
    file = tmp_path / "out" / "models" / "one.safetensors"
    good = file.read_bytes()
    if damage == "cut off":
        os.truncate(file, len(good) - 1)
    elif damage == "zeroed":
        file.write_bytes(good[:-200] + bytes(200))
    else:
        shutil.copy(file.with_stem("two"), file)
    compare(class_folders, {"one": Tiny(), "two": Tiny(epochs=3)}, out=tmp_path / "out")
    assert (file.read_bytes(), len(runs)) == (good, 3)
