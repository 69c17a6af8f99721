import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def run_examples(page):
    made = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL)), made)
    return made


def anchors(page):
    headings = re.findall(r"^#+ (.*)$", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_interface_s_example_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    made = run_examples(ROOT / "docs/api.md")
    assert made["predictions"][-1].label == made["labels"][0]
    assert list(made["results"].models) == ["snn", "cnn"]
    assert "simulated" in (tmp_path / "report.html").read_text("utf-8").lower()


def test_the_example_network_trains():
    network = run_examples(ROOT / "docs/networks.md")["network"]
    assert network[0].weight.grad.any()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    prose = re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL)
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), anchor
