import shutil

import pytest
import torch

import spiking
from spiking import SpikingError, compare, rerun
from spiking.evaluate.config import config_text, read_config
from spiking.evaluate.request import Request
from tests.adaptive import Adaptive
from tests.moving_bars import bars
from tests.tiny import Tiny, column, write_bin

pytestmark = pytest.mark.usefixtures("tiny_installed")


def test_a_moved_project_gives_the_same_results(class_folders, tmp_path):
    data = spiking.dataset(class_folders, size=(12, 5), clip_us=2500)
    models = {"ours": Tiny(widths=(2, 3), seed=7), "knn": "knn"}
    options = {"folds": 2, "seed": 3, "seeds": 2, "tune": {"ours.epochs": [1, 2]}}
    first = compare(data, models, out=tmp_path / "out", hardware="loihi", costs=False, **options)
    for name in ("sides", "out"):
        shutil.move(tmp_path / name, tmp_path / "theirs" / name)
    again = rerun(tmp_path / "theirs" / "out" / "experiment.toml")
    assert again.fingerprint == first.fingerprint
    assert again.models["ours"].settings == first.models["ours"].settings
    assert rerun(tmp_path / "theirs" / "out", seeds=1).protocol.seeds == 1


def test_data_that_is_elsewhere_is_asked_for_and_checked(class_folders, tmp_path):
    compare(class_folders, "tiny", out=tmp_path / "out", costs=False)
    moved = class_folders.rename(tmp_path / "moved")
    with pytest.raises(SpikingError, match=r"experiment\.toml: its data is not at .*sides"):
        rerun(tmp_path / "out")
    write_bin(moved / "left" / "0.bin", column(1, seed=99))
    with pytest.warns(UserWarning, match="differ from those of the first run"):
        assert rerun(tmp_path / "out", moved).models["tiny"].accuracy == 1


def test_a_users_neuron_trains_alike_from_the_file_alone(tmp_path):
    data = spiking.Dataset(*bars(8))
    small = {"channels": (4,), "memory": 0, "steps": 4, "side": 20, "epochs": 2}
    own = spiking.model("snn", neuron=Adaptive, **small)
    (tmp_path / "e.toml").write_text(config_text(Request(data, {"own": own}), "", tmp_path))
    with pytest.raises(SpikingError, match="made in Python"):
        read_config(tmp_path / "e.toml")
    theirs = read_config(tmp_path / "e.toml", data).models["own"]
    states = [one.fit(data.recordings, data.labels).network_.state_dict() for one in (own, theirs)]
    assert own.plan_.value("surrogate_width") != 1
    torch.testing.assert_close(*states)


def test_a_preset_keeps_a_setting_of_none_and_an_object_is_refused(tmp_path):
    data = spiking.dataset("digits")
    models = {"deep": spiking.model("snn-deep", epochs=None)}
    (tmp_path / "e.toml").write_text(config_text(Request(data, models), "", tmp_path))
    assert read_config(tmp_path / "e.toml").models["deep"].epochs is None
    models = {"mine": spiking.model("torch", module=torch.nn.Linear(2, 2))}
    (tmp_path / "e.toml").write_text(config_text(Request(data, models), "", tmp_path))
    with pytest.raises(SpikingError, match="mine holds a Python object"):
        read_config(tmp_path / "e.toml")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seeds = 3", "missing required field `models`"),
        ("seed = 'a'\n[models.tiny]", r"Expected `int`.*seed"),
        ("sedes = 3\n[models.tiny]", "unknown field `sedes`"),
        ("[models.tiny]\nepoch = 3", "Did you mean 'epochs'"),
        ("[models.tiny", "Expected ']'"),
        ("format_version = 2", "later release"),
    ],
)
def test_a_wrong_file_is_named_with_its_fault(class_folders, tmp_path, text, message):
    (tmp_path / "mine.toml").write_text(text, "utf-8-sig")
    with pytest.raises(SpikingError, match=rf"mine\.toml: .*{message}"):
        rerun(tmp_path / "mine.toml", class_folders)
