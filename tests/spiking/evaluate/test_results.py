"""results.json. `results_files/N.json` is as the first release of format N wrote it."""

import json
from functools import reduce
from operator import getitem
from pathlib import Path

import pytest

from spiking import write_report
from spiking.errors import SpikingError
from spiking.evaluate.results import FORMAT_VERSION, Results

KEPT = Path(__file__).with_name("results_files")
REMOVED = object()


def only_the_keys_of(earlier, later):
    """A later format may add keys, at any depth."""
    if isinstance(earlier, dict):
        return {key: only_the_keys_of(value, later[key]) for key, value in earlier.items()}
    if isinstance(earlier, list):
        return [only_the_keys_of(*pair) for pair in zip(earlier, later, strict=True)]
    return later


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_file_of_every_version_opens_whole(version, tmp_path):
    path = KEPT / f"{version}.json"
    results = Results.load(path)
    stored = json.loads(path.read_bytes()) | {"format_version": FORMAT_VERSION}
    assert only_the_keys_of(stored, json.loads(results.json())) == stored
    assert results.protocol.hardware == ("operations" if version == 1 else "45nm")
    confusion = results.confusion("tiny")
    assert (8 * confusion / confusion.sum()).tolist() == [[4, 0, 0], [1, 3, 0]]
    page = write_report(path, tmp_path).read_text("utf-8")
    assert "87.5%" in page and "broken has no result" in page


@pytest.mark.parametrize(
    ("content", "message"),
    [("", "Cannot read"), ("[]", "Cannot read"), ('{"format_version": 99}', "later release")],
)
def test_foreign_results_are_refused(tmp_path, content, message):
    (tmp_path / "results.json").write_text(content)
    with pytest.raises(SpikingError, match=message):
        Results.load(tmp_path)


@pytest.mark.parametrize(
    ("place", "value", "message"),
    [
        (("format_version",), "1", "format_version"),
        (("models", "tiny", "accuracy"), "87.5%", "accuracy"),
        (("models", "tiny", "runs"), REMOVED, "runs"),
        (("models", "tiny", "runs", 1), REMOVED, "models.tiny"),
        (("models", "tiny", "runs", 0, "predicted", 0), 2, "models.tiny"),
        (("models", "mute", "accuracy_interval", 1), REMOVED, "models.mute"),
        (("protocol", "classes", 1), REMOVED, "`protocol`"),
        (("data", "overall", "mean", "events"), REMOVED, "`data`"),
    ],
)
def test_an_edit_that_spoils_the_file_is_named(tmp_path, place, value, message):
    stored = json.loads((KEPT / "1.json").read_bytes())
    parent = reduce(getitem, place[:-1], stored)
    if value is REMOVED:
        del parent[place[-1]]
    else:
        parent[place[-1]] = value
    (tmp_path / "results.json").write_text(json.dumps(stored))
    with pytest.raises(SpikingError, match=rf"results\.json: .*{message}"):
        Results.load(tmp_path)


def test_a_model_can_be_removed_in_an_editor(tmp_path):
    stored = json.loads((KEPT / "1.json").read_bytes()) | {"comment": "for the thesis"}
    del stored["models"]["lost"]
    (tmp_path / "results.json").write_text(json.dumps(stored), "utf-8-sig")
    results = Results.load(tmp_path)
    assert [(pair.first, pair.second) for pair in results.pairs()] == [("tiny", "mute")]
    with pytest.raises(SpikingError, match="no fold 2"):
        results.trained("tiny", fold=2)
