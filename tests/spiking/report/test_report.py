from base64 import b64decode
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest

from spiking import write_report
from spiking.data import Dataset
from spiking.errors import SpikingError
from spiking.evaluate import compare
from spiking.report import Facts, Figure, Folded, Page, Table, charts
from tests.tiny import Tiny, column

ODD = ["<b>bold</b> & co", r"$\frac{$", "_猫\t" + "long" * 30]


class Parsed(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.addresses, self.text, self.charts = set(), [], [], {}
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        attributes = dict(attributes)
        self.tags.add(tag)
        self.addresses += [attributes[name] for name in ("src", "href") if name in attributes]
        if attributes.get("src", "").startswith("data:image/svg"):
            self.charts[attributes["alt"]] = words(attributes["src"])

    def handle_data(self, text):
        self.text.append(text)

    def chart(self, caption):
        return next(found for alt, found in self.charts.items() if caption in alt)


def words(source):
    drawing = ElementTree.fromstring(b64decode(source.partition(",")[2]))
    return [node.text for node in drawing.iter("{http://www.w3.org/2000/svg}text")]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    clips = [column(x, seed=seed) for seed in range(4) for x in (1, 5, 9)]
    data = Dataset(clips, ODD * 4, subjects=["ann"] * 6 + ["bo"] * 6, name=ODD[0], simulated=True)
    models = {ODD[1]: Tiny(widths=(2,)), "mute": Tiny(trouble="shy")}
    return compare(data, models, folds=2, out=tmp_path_factory.mktemp("out")).folder


@pytest.fixture(scope="module")
def report(folder):
    return Parsed(write_report(folder).read_text(encoding="utf-8"))


def test_the_page_needs_no_other_file(report):
    assert len(report.charts) > 10
    assert all(address.startswith(("data:", "#")) for address in report.addresses)
    assert not report.tags & {"script", "link"}


def test_odd_names_stay_text(report):
    assert "b" not in report.tags
    assert set(ODD) <= set(report.text)
    assert ODD[1] in report.chart("truncated")


def test_the_reader_is_told_what_limits_the_result(report):
    text = " ".join(report.text)
    for fact in ("is simulated", "only 2 subjects", "Narrower than the paper's", "an estimate"):
        assert fact in text
    assert "15.8%–100.0%" in report.text


def test_no_answer_has_a_column_only_where_it_occurs(report):
    assert "no answer" in report.chart("mute: 0.0%")
    assert "no answer" not in report.chart(f"{ODD[1]}: 100.0%")
    assert report.chart(f"{ODD[1]}: 100.0%").count("4") == 3


def test_many_classes_get_a_list_of_errors(tmp_path):
    places = [*range(29), 0]  # the last class looks like the first
    clips = [column(x, seed=seed, width=30) for seed, x in enumerate(places * 2)]
    results = compare(Dataset(clips, [f"c{n:02}" for n in range(30)] * 2), {"m": Tiny()}, folds=2)
    with pytest.raises(SpikingError, match="Give a path"):
        write_report(results)
    assert "m c29 c00 2" in " ".join(Parsed(write_report(results, tmp_path).read_text()).text)


def test_a_page_of_ones_own():
    bars = charts.bars(["sfnn"], {"Ours": [0.2], "Paper": [0.22]}, "Accuracy", "Both", shares=True)
    folded = Folded("More", [Facts({"seed": 3}), Table(["a"], [["cell"]])])
    page = (
        Page("Title").section("Empty", None, "").section("Full", bars, Figure("data:,", ""), folded)
    )
    parsed = Parsed(page.html())
    assert {"Ours", "Paper", "sfnn"} <= set(parsed.chart("Both"))
    assert {"Full", "More", "3", "cell"} <= set(parsed.text)
    assert "Empty" not in parsed.text


def test_a_page_never_takes_the_place_of_the_results(folder):
    with pytest.raises(SpikingError, match="is HTML"):
        write_report(folder, folder / "results.json")
