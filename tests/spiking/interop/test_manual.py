import re
from pathlib import Path

import torch


def test_the_examples_in_the_manual_run(tmp_path, monkeypatch):
    page = Path(__file__).parents[3] / "docs" / "exchange.md"
    code = "\n".join(re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL))
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    made = {}
    exec(code, made)
    assert torch.equal(made["snntorch_spikes"], made["norse_spikes"])
    assert made["again"].shapes() == made["trained"].network().shapes()
    assert list(made["results"].models) == ["snntorch", "imported"]
    for result in made["results"].models.values():
        assert result.runs[0].model_file
        assert result.runs[0].costs["firing_rates"]
        assert not [note for note in result.runs[0].notes if "could not" in note]
