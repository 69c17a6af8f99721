import json

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

from spiking.analysis.motion import ClipStats
from spiking.errors import SpikingError
from spiking.events import Sensor
from spiking.models.file import FORMAT_VERSION, SavedModel, State, read_model, write_model
from spiking.planning import Plan
from spiking.transforms import Filters
from spiking.transforms.preprocessing import Preprocessing

WEIGHTS = np.arange(6, dtype=np.int16).reshape(2, 3).T
INPUT = Preprocessing(Sensor(12, 5), Filters(hot_pixels=[(1, 2)], binning=2)), ClipStats(1, 2, 3, 4)
STATE = State({"weights": WEIGHTS}, {})
STORED = SavedModel(
    "a:B", {"epochs": 2}, ["é", "猫"], *INPUT, [], STATE, Plan(), None, bytes(range(16))
)


@pytest.fixture
def path(tmp_path):
    write_model(tmp_path / "model.safetensors", STORED)
    return tmp_path / "model.safetensors"


def test_all_comes_back_even_a_transposed_array(path):
    restored = read_model(path)
    assert restored._replace(state=None) == STORED._replace(state=None)
    np.testing.assert_array_equal(restored.state.arrays["weights"], WEIGHTS, strict=True)


def test_safetensors_alone_opens_it(path):
    assert load_file(path)["weights"].tolist() == [[0, 3], [1, 4], [2, 5]]
    with safe_open(path, "numpy") as file:
        assert json.loads(file.metadata()["spiking"])["format_version"] == 2


def test_numpy_values_become_json_and_only_a_parameter_may_be_left_out(path):
    write_model(
        path, STORED._replace(state=State({}, {"step": np.int64(3)}), parameters={"module": print})
    )
    with pytest.raises(SpikingError, match="only arrays and JSON values"):
        write_model(path, STORED._replace(state=State({}, {"seen": print})))
    assert read_model(path).state.metadata == {"step": 3}
    assert read_model(path).parameters == {"module": None}


@pytest.mark.parametrize("length", [0, 5, 40, -1])
def test_a_cut_off_file_is_refused(path, length):
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(SpikingError, match="not a whole model file"):
        read_model(path)


def test_no_changed_byte_changes_the_model(path):
    content = path.read_bytes()
    for at in range(len(content)):
        path.write_bytes(content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :])
        with pytest.raises(SpikingError):
            read_model(path)
    path.write_bytes(content[:-4] + bytes(4))
    with pytest.raises(SpikingError, match="is damaged"):
        read_model(path)


@pytest.mark.parametrize("array", [np.ones(3, ">f4"), np.zeros((0, 2)), np.array(True)])
def test_an_unusual_array_passes_its_checksum(path, array):
    write_model(path, STORED._replace(state=State({"a": array}, {"b": {1: float("nan")}})))
    np.testing.assert_array_equal(read_model(path).state.arrays["a"], array)


@pytest.mark.parametrize("metadata", [None, {"spiking": "{"}, {"spiking": "[]"}, {"spiking": "{}"}])
def test_another_librarys_file_is_refused(path, metadata):
    save_file({"weights": np.zeros(2)}, path, metadata)
    with pytest.raises(SpikingError, match="not a whole model file"):
        read_model(path)


def test_a_missing_file_and_a_later_format_are_named(path):
    with pytest.raises(SpikingError, match="absent does not exist"):
        read_model(path.with_name("absent"))
    save_file({}, path, {"spiking": json.dumps({"format_version": FORMAT_VERSION + 1})})
    with pytest.raises(SpikingError, match="Upgrade"):
        read_model(path)


def test_a_failed_write_leaves_nothing_behind(tmp_path):
    (tmp_path / "taken").mkdir()
    with pytest.raises(SpikingError, match="Cannot write"):
        write_model(tmp_path / "taken", STORED)
    assert [path.name for path in tmp_path.iterdir()] == ["taken"]
