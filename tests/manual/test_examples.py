"""Every block of code in the README and under docs/ runs, page by page, on tiny stand-in data.

A new example may need a file or a variable in stand_ins.py, or a line in running.NOT_RUN.
"""

import json
import shutil
import sys
from contextlib import nullcontext
from functools import partial
from importlib.metadata import EntryPoint
from pathlib import Path
from unittest.mock import create_autospec

import pytest
import torch

import spiking
from spiking.data.digits import digits
from spiking.evaluate import workers
from spiking.models import Classifier, registry
from spiking.report import Figure, charts
from spiking.simulate import Rig
from tests.hw.loihi.conftest import lava  # noqa: F401
from tests.manual import stand_ins
from tests.manual.pages import PAGES, blocks, name_of
from tests.manual.running import Reader

# Given to each model that has them, after the example's own settings have been checked.
BRIEFLY = {"epochs": 1, "width": 1 / 32, "frames": 2, "trees": 3, "weights": "random"}
# These spare the plan its trials, unless the example sets them.
UNPLANNED = {"hot_pixels": False, "trim": False, "region": "sensor", "augment": 0.0}


def check_api(reader):
    assert reader.names["predictions"][-1].label == reader.names["labels"][0]
    assert list(reader.names["results"].models) == ["snn", "cnn"]
    assert "simulated" in Path("report.html").read_text("utf-8")


def check_networks(reader):
    assert reader.names["network"][0].weight.grad.any()


def check_exchange(reader):
    made = reader.names
    assert torch.equal(made["snntorch_spikes"], made["norse_spikes"])
    assert made["again"].shapes() == made["trained"].network().shapes()
    assert list(made["results"].models) == ["snntorch", "imported"]
    for result in made["results"].models.values():
        assert result.runs[0].model_file and result.runs[0].costs["firing_rates"]
        assert not [note for note in result.notes if "could not" in note]


def check_adding_a_model(reader):
    made = reader.names
    assert list(made["results"].models) == ["dense", "mean"]
    assert all(one.accuracy > 0.4 and not one.notes for one in made["results"].models.values())
    clips, labels = made["data"].recordings[:20], made["data"].labels[:20]
    for model in (made["model"], made["results"].trained("dense")):
        assert model.score(clips, labels) > 0.5
    assert made["model"].stream().push(clips[0].events())


def check_loihi(reader):
    summary = json.loads(Path("loihi/deploy.json").read_text())
    assert summary["accuracy"] == {"float": 1, "quantized": 1, "lava": 1}
    assert summary["data"]["clips"] == summary["lava"]["clips"] == 4
    assert summary["lava_spike_mismatches"] == 0 < summary["lava"]["spikes"]
    assert reader.lava_output.splitlines() == [
        "Running on Lava's simulator",
        "Label: cat",
        "Spikes that differ from those expected: 0",
    ]


def check_export(reader):
    model, made = spiking.load("snn.safetensors"), reader.names
    assert made["label"] == model.predict([made["events"]])[0] == "cat"
    assert (made["counts"] == model.inputs(made["events"])[0]).all()
    assert json.loads(Path("speck/deploy.json").read_text())["accuracy"]["quantized"] == 1


def check_tutorial(_):
    first, again = (spiking.Results.load(f"results/{name}") for name in ("paper", "again"))
    assert list(first.models) == ["lif", "adaptive", "cnn"]
    for name, model in first.models.items():
        assert len(model.seed_accuracies) == 3 and model.accuracy > 0.7
        assert [trial.chosen for trial in model.runs[0].trials].count(True) == 1
        assert again.models[name].runs[2].history == model.runs[2].history
    assert Path("results/paper/results.tex").read_text().count(r"\% $\pm$") == 3
    for name in ("accuracy-against-energy", "voltages-adaptive", "robustness-noise"):
        assert Path(f"results/paper/figures/{name}.pdf").read_bytes().startswith(b"%PDF")


# These pages' models train just as the page says, and what comes of it is checked.
CHECKS = {
    "api.md": check_api,
    "export.md": check_export,
    "tutorial.md": check_tutorial,
    "networks.md": check_networks,
    "exchange.md": check_exchange,
    "adding-a-model.md": check_adding_a_model,
    "loihi.md": check_loihi,
}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    stand_ins.write_files(folder := tmp_path_factory.mktemp("stand-ins"))
    return folder


@pytest.fixture
def folder(files, tmp_path, monkeypatch):
    """The reader's folder, in which a package of models may come to be installed."""
    shutil.copytree(files, tmp_path, symlinks=True, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    yield
    sys.modules.pop("my_models", None)
    sys.modules.pop("my_neurons", None)


@pytest.fixture
def short_cuts(page, monkeypatch):
    """What is slow, or would reach outside, and has tests of its own."""
    no_cluster = create_autospec(workers.cluster, return_value=nullcontext())
    monkeypatch.setattr(spiking, "cluster", no_cluster)
    monkeypatch.setattr(workers, "cluster", no_cluster)
    monkeypatch.setattr("spiking.data.gestures.gestures", stand_ins.gestures)
    monkeypatch.setattr("spiking.data.simulated.Rig", partial(Rig, (16, 16), loops=1))
    monkeypatch.setattr("spiking.papers.cifar10_dvs.published.FOLDS", 2)
    no_inception = {"cnn-lstm": EntryPoint("cnn-lstm", "baselines.video.classifier:LRCN", "")}
    installed = registry._registered.__wrapped__
    if name_of(page) in CHECKS:
        monkeypatch.setattr(registry, "_registered", installed)
    else:
        monkeypatch.setattr(registry, "_registered", (installed() | no_inception).copy)
        monkeypatch.setattr("spiking.data.digits.digits", lambda: digits().subset(range(60)))
        monkeypatch.setattr(Classifier, "fit", _briefly(Classifier.fit))
    if name_of(page) not in ("analysis.md", "tutorial.md"):  # which are about the figures
        monkeypatch.setattr(charts, "chart", lambda _, caption, **__: Figure("data:,", caption))


def _briefly(fit):
    def brief_fit(model, *data, **more):
        own = model.get_params(deep=False)
        model.set_params(**{name: value for name, value in BRIEFLY.items() if name in own})
        model.set_params(**{name: v for name, v in UNPLANNED.items() if own.get(name, v) is None})
        if max(own.get("channels") or [0]) > 128:
            model.set_params(channels=(8,) * len(own["channels"]))
        return fit(model, *data, **more)

    return brief_fit


@pytest.mark.usefixtures("folder", "short_cuts")
@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=name_of)
def test_the_examples_run(page, request):
    names = stand_ins.Names(model="sfnn" if name_of(page) == "event-driven-models.md" else "snn")
    reader = Reader(page, names, partial(request.getfixturevalue, "lava"))
    torch.manual_seed(0)
    for block in blocks(page):
        reader.follow(block)
    if check := CHECKS.get(name_of(page)):
        check(reader)
