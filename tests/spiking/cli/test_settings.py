import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from spiking.cli.options import parse_duration, parse_size
from spiking.cli.settings import configured_models, parse_value
from spiking.errors import SpikingError

pytestmark = pytest.mark.usefixtures("tiny_installed")


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("5", 5),
        ("1e-3", 0.001),
        (".5", 0.5),
        ("50_000", 50_000),
        ("False", False),
        ("none", None),
        ("frq", "frq"),
        ("cuda:0", "cuda:0"),
        (r"C:\my weights", r"C:\my weights"),
        ('"5"', "5"),
        ("16,32", [16, 32]),
        ("16,", [16]),
        ("[16]", [16]),
        ("(16, 32)", [16, 32]),
        ("(16,)", [16]),
        ("[frq, 'sae']", ["frq", "sae"]),
        ('[a, "b,c"]', ["a", "b,c"]),
    ],
)
def test_values(text, value):
    assert parse_value(text) == value
    assert type(parse_value(text)) is type(value)


@given(st.recursive(st.none() | st.booleans() | st.integers() | st.text(), st.lists, max_leaves=5))
def test_json_is_read_as_json(value):
    assert parse_value(json.dumps(value)) == value


def test_times_and_sizes():
    assert list(map(parse_duration, ["200ms", "1.5 S", "2min"])) == [2e5, 1.5e6, 1.2e8]
    assert parse_size("346X260") == (346, 260)
    for parse, text in [(parse_duration, "200"), (parse_duration, "0ms"), (parse_size, "0x3")]:
        with pytest.raises(SpikingError, match=text):
            parse(text)


def test_settings_reach_the_right_models():
    settings = ["twin.seed=1", "seed=4", "epochs=7", "tiny.step-us=10ms"]
    models = configured_models("tiny, twin", 0, settings, ["twin.widths=[1,2],[3]"])
    assert {name: (m.epochs, m.seed, m.step_us, list(m.widths)) for name, m in models.items()} == {
        "tiny": (7, 4, 10_000, [4]),
        "twin widths=[1,2]": (7, 1, None, [1, 2]),
        "twin widths=[3]": (7, 1, None, [3]),
    }


def test_one_value_for_a_list_is_a_list_of_one():
    assert configured_models("snn", 0, ["strides=2"])["snn"].strides == (2,)
    swept = configured_models("tiny", 0, [], ["widths=2,3"])
    assert [model.widths for model in swept.values()] == [(2,), (3,)]


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("tiny.epochs", "has no value"),
        ("cnn.epochs=1", "not among the models"),
        ("tiny.epoch=1", "Did you mean 'epochs'"),
        ("epochs=many", "cannot be 'many'"),
        ("epochs=1,2", "--sweep"),
        ("epochs=1,seed=2", "several settings"),
        ("widths=0", "cannot be 0"),
        ("widths=[1,2", "Cannot read"),
    ],
)
def test_bad_settings(setting, message):
    with pytest.raises(SpikingError, match=message):
        configured_models("tiny", 0, [setting])
