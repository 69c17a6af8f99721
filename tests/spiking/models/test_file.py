import json

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

from spiking.errors import SpikingError
from spiking.models.file import FORMAT_VERSION, Stored, read_model, write_model

WEIGHTS = np.arange(6, dtype=np.int16).reshape(2, 3).T
STORED = Stored("a:B", {"epochs": 2}, ["é", "猫"], [12, 5, True], [], {}, {"weights": WEIGHTS})


@pytest.fixture
def path(tmp_path):
    write_model(tmp_path / "model.safetensors", STORED)
    return tmp_path / "model.safetensors"


def test_all_comes_back_even_a_transposed_array(path):
    restored = read_model(path)
    assert restored[:-1] == STORED[:-1]
    np.testing.assert_array_equal(restored.arrays["weights"], WEIGHTS, strict=True)


def test_safetensors_alone_opens_it(path):
    assert load_file(path)["weights"].tolist() == [[0, 3], [1, 4], [2, 5]]
    with safe_open(path, "numpy") as file:
        assert json.loads(file.metadata()["spiking"])["format_version"] == 1


def test_numpy_values_become_json_and_only_a_parameter_may_be_left_out(path):
    write_model(path, STORED._replace(facts={"step": np.int64(3)}, parameters={"module": print}))
    with pytest.raises(SpikingError, match="cannot hold a set"):
        write_model(path, STORED._replace(facts={"seen": {1, 2}}))
    assert (read_model(path).facts, read_model(path).parameters) == ({"step": 3}, {"module": None})


@pytest.mark.parametrize("length", [0, 5, 40, -1])
def test_a_cut_off_file_is_refused(path, length):
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(SpikingError, match="not a whole model file"):
        read_model(path)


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
