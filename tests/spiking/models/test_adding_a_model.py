import re
import sys
import tomllib
from pathlib import Path

from spiking.models import registry


def test_the_models_in_the_manual_learn_and_load(tmp_path, monkeypatch):
    page = (Path(__file__).parents[3] / "docs" / "adding-a-model.md").read_text("utf-8")
    *module, usage = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    project = tomllib.loads(re.search(r"```toml\n(.*?)```", page, re.DOTALL)[1])["project"]
    points = [f"{name} = {to}" for name, to in project["entry-points"]["spiking.models"].items()]
    # What an installer leaves behind.
    (tmp_path / "my_models.py").write_text("\n".join(module))
    (metadata := tmp_path / "my_models-1.0.dist-info").mkdir()
    (metadata / "entry_points.txt").write_text("\n".join(["[spiking.models]", *points]))
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(registry, "_registered", registry._registered.__wrapped__)
    made = {}
    try:
        exec(usage, made)
        dense = registry.load("results/mine/models/dense.safetensors")
    finally:
        sys.modules.pop("my_models", None)
    assert list(made["results"].models) == ["dense", "mean"]
    for result in made["results"].models.values():
        assert result.accuracy > 0.4 and not result.runs[0].notes
    clips, labels = made["data"].recordings[:20], made["data"].labels[:20]
    assert made["model"].score(clips, labels) > 0.5 and dense.score(clips, labels) > 0.5
    assert made["model"].stream().push(clips[0].events())
