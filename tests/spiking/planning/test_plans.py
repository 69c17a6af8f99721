"""Each scene has one cue that tells its classes apart, and the plan has to keep that cue."""

from types import SimpleNamespace

import numpy as np
import pytest

import spiking
from spiking.events import Events
from spiking.planning import Plan
from spiking.planning.epochs import lengthen, plan_epochs

LABELS = np.arange(36) % 3
COUNT = 600


def clips_of(scene, size=(32, 32), seed=0):
    random, clips = np.random.default_rng(seed), []
    for label in LABELS:
        t, points = scene(random, label)
        order, x, y = np.argsort(t), np.rint(points.real), np.rint(points.imag)
        p = random.integers(0, 2, len(t))
        clips.append(Events(t[order].astype(int), x[order], y[order], p, *size))
    return clips


def times(random, count=COUNT):
    return random.uniform(0, 100_000, count)


def blur(random, count=COUNT):
    return random.uniform(-1, 1, count) + 1j * random.uniform(-1, 1, count)


def shapes(random, label):
    """A ring, a cross or a bar."""
    along = random.uniform(-9, 9, COUNT)
    outline = 9 * np.exp(1j * along), along * random.choice([1, 1j], COUNT), along * 1j
    return times(random), 16 + 16j + outline[label] + blur(random) + random.normal(0, 1)


def plan_for(scene, size=(32, 32), name="snn", **settings):
    plan = spiking.model(name, **settings).plan(clips_of(scene, size), LABELS)
    return {name: choice.value for name, choice in plan.items()}


def test_still_shapes_get_few_steps_no_memory_and_all_augmentation():
    plan = plan_for(shapes)
    expected = {"steps": 8, "memory": 0, "region": "sensor", "hot_pixels": False, "gain": 0.3}
    assert plan.items() >= (expected | {"shift": 0.08, "zoom": 0.25}).items()


@pytest.mark.parametrize(
    ("change", "scene"),
    [
        ("rotation", lambda r, k: r.uniform(-12, 12, COUNT) * np.exp(0.15j * k) + blur(r)),
        ("zoom", lambda r, k: 9 * 1.15**k * np.exp(1j * r.uniform(0, 7, COUNT)) + blur(r)),
        ("shift", lambda r, k: 10 * np.exp(1j * r.uniform(0, 7, COUNT)) + k + blur(r)),
        ("gain", lambda r, k: 10 * blur(r, int(COUNT * 1.3**k))),
    ],
)
def test_an_augmentation_that_changes_the_label_is_left_out(change, scene):
    def timed(random, label):
        points = scene(random, label)
        return times(random, len(points)), 16 + 16j + points

    assert plan_for(timed)[change] == 0


def flicker(random, label):
    t = times(random, 3 * COUNT)
    t = t[((90, 150, 260)[label] * t / 1e6 + random.random()) % 1 < 0.5]
    return t, 16 + 16j + 10 * blur(random, len(t))


def test_steps_resolve_the_fastest_rhythm_that_tells_a_class():
    plan = plan_for(flicker)
    assert plan["memory"] > 0
    assert 1e6 / 260 / 8 < plan["step_us"] < 1e6 / 260 / 2


def test_snn_and_cnn_get_the_same_input_and_training_and_a_like_size():
    clips = clips_of(flicker)
    snn, cnn = (spiking.model(name, epochs=1).fit(clips, LABELS) for name in ("snn", "cnn"))
    del cnn.plan_["learning_rate"]  # each kind has its own
    assert cnn.plan_.items() <= snn.plan_.items()
    assert snn.encoder_ == cnn.encoder_
    assert 0.8 < snn.costs(clips[:1]).parameters / cnn.costs(clips[:1]).parameters < 1.25


def test_what_the_user_sets_is_kept():
    given = {"steps": 5, "memory": 0, "side": 8, "rotation": 90.0, "epochs": 3, "ceiling": 2}
    given |= {"region": "sensor", "trim": False, "hot_pixels": False}
    assert plan_for(flicker, **given).items() >= given.items()


@pytest.mark.parametrize("name", ["snn", "hats"])
def test_hot_pixels_are_found_alone_and_in_clusters(name):
    hot = np.array([3 + 4j, 28 + 27j, 28 + 28j, 29 + 27j, 29 + 28j])

    def scene(random, label):
        t, points = shapes(random, label)
        return np.r_[t, times(random)], np.r_[points, random.choice(hot, COUNT)]

    found = plan_for(scene, name=name)["hot_pixels"]
    assert sorted(found) == [[3, 4], [28, 27], [28, 28], [29, 27], [29, 28]]


def test_lone_pixels_that_are_the_signal_are_kept():
    def scene(random, label):
        lamp = np.full(COUNT, 4 + 9 * label + 5j)
        return times(random, 2 * COUNT), np.r_[lamp, 16 + 16j + 15 * blur(random)]

    assert plan_for(scene)["hot_pixels"] is False


def anywhere(random, label):
    t, points = shapes(random, label)
    return t, points + random.integers(0, 600) + 1j * random.integers(0, 440)


def test_the_region_follows_the_cue():
    def placed(random, label):
        t, points = shapes(random, 0)
        return t, points + 300 + 200j + 8j * label

    def roaming(random, label):
        t, points = shapes(random, label)
        path = 150 * np.exp(1j * random.uniform(0, 7)) * (t / 100_000 - 0.5)
        return t, points + 300 + 200j + 60 * blur(random, 1) + path

    regions = [plan_for(scene, (640, 480))["region"] for scene in (anywhere, placed, roaming)]
    assert regions == ["centre", "crop", "track"]


def test_idle_time_in_training_clips_does_not_stretch_the_steps():
    def scene(random, label):
        t, points = shapes(random, label)
        noise = random.uniform(0, 5e6, 300), 16 + 16j + 15 * blur(random, 300)
        return np.r_[t + random.uniform(0, 4e6), noise[0]], np.r_[points, noise[1]]

    plan = plan_for(scene)
    assert 100_000 <= plan["steps"] * plan["step_us"] <= 125_000


@pytest.fixture(scope="module")
def centred():
    return spiking.model("cnn", epochs=20).fit(clips_of(anywhere, (640, 480)), LABELS)


def test_a_small_shape_is_recognised_in_new_places_and_after_hours(centred):
    clips = clips_of(anywhere, (640, 480), seed=1)
    assert centred.score(clips, LABELS) > 0.9
    waited = [clip.between(-(10**10), 10**10) for clip in clips]
    assert centred.score(waited, LABELS) > 0.9
    assert len(centred.inputs(waited[0])) <= 2


def test_the_plan_is_saved_and_a_stream_follows_it(centred, tmp_path):
    centred.save(tmp_path / "model.safetensors")
    loaded = spiking.load(tmp_path / "model.safetensors")
    assert loaded.plan_ == centred.plan_
    assert "its place adds little" in " ".join(str(loaded.plan_).split())
    for clip, label in zip(clips_of(anywhere, (640, 480), seed=2)[:3], LABELS, strict=False):
        stream = loaded.stream()
        assert [*stream.push(clip), *stream.finish()][-1].label == label


@pytest.mark.parametrize("name", ["snn", "cnn"])
def test_a_line_of_taxels_learns_the_order_of_touches(name):
    def scene(random, label):
        t = times(random, 60)
        return t, np.roll([2, 6, 10], label)[(t * 3e-5).astype(int)] + 0j

    model = spiking.model(name, epochs=30, dense=(32, 32, 32)).fit(clips_of(scene, (12, 1)), LABELS)
    assert model.plan_["channels"].value == []
    assert model.score(clips_of(scene, (12, 1), seed=1), LABELS) > 0.9


def test_a_small_set_that_is_still_being_learned_gets_more_epochs():
    profile = SimpleNamespace(originals=range(100), clip_sample=None)
    plan, given = Plan(), Plan()
    given.keep(epochs=100)
    plan_epochs(plan, profile, 30_000)
    assert not lengthen(plan, profile, 30_000, 0.95)
    assert not lengthen(given, profile, 30_000, 0.6)
    assert lengthen(plan, profile, 30_000, 0.6)
    assert plan["epochs"].value == 300


def test_cnn_sums_the_steps_only_where_one_picture_tells_the_class():
    assert plan_for(shapes, name="cnn")["sum_steps"] is True
    assert "sum_steps" not in plan_for(shapes, name="cnn", steps=8)
    assert "sum_steps" not in plan_for(flicker, name="cnn")


def small_shape(random, label):
    t, points = shapes(random, label)
    return t, points - 16 - 16j


def among_strokes(random, label):
    t, points = small_shape(random, label)
    centres = random.uniform(10, 50, (4, 2)) @ [1, 1j]
    strokes = random.choice(centres[1:], COUNT // 4) + 2 * blur(random, COUNT // 4)
    return np.r_[t, times(random, COUNT // 4)], np.r_[centres[0] + 0.7 * points, strokes]


@pytest.mark.filterwarnings("ignore:The training")
@pytest.mark.parametrize("name", ["snn", "cnn"])
def test_a_shape_anywhere_among_others_is_pooled_over_the_picture(name, tmp_path):
    clips = clips_of(among_strokes, (64, 60))
    model = spiking.model(name, epochs=1).fit(clips, LABELS)
    assert model.plan_.value("global_pool") and "global_pool" not in plan_for(shapes)
    model.save(tmp_path / "model.safetensors")
    spots = (
        Events(clips[0].t, clips[0].x % 4 + x, clips[0].y % 4 + 28, clips[0].p, 64, 60)
        for x in (24, 32)
    )
    here, there = spiking.load(tmp_path / "model.safetensors").predict_proba(spots)
    # Only the padding at the edges tells the two places apart.
    assert here == pytest.approx(there, abs=0.05 * np.ptp(here)) and np.ptp(here) > 1e-3


def test_a_lamp_that_hides_a_small_shape_is_left_out():
    def scene(random, label):
        t, points = small_shape(random, label)
        points = points + random.uniform(20, 220) + 1j * random.uniform(70, 170)
        lamp = 280 + 25j + 6 * blur(random, 3 * COUNT)
        return np.r_[t, times(random, 3 * COUNT)], np.r_[points, lamp]

    plan = plan_for(scene, (320, 200))
    assert plan["region"] == "centre" and [280, 25] in plan["hot_pixels"]
    assert all(x > 250 and y < 50 for x, y in plan["hot_pixels"])


def test_a_small_shape_keeps_both_its_outline_and_its_place():
    def scene(random, label):
        t, points = small_shape(random, label % 2)
        return t, points + random.uniform(20, 200) + 400 * (label == 2) + 1j * random.uniform(
            20, 400
        )

    clips = clips_of(scene, (640, 480))
    model = spiking.model("knn", region=None).fit(clips, LABELS)
    assert model.sensor_.width < 64
    centres = np.array([clip.events().x.mean() for clip in model.preprocess(clips)])
    assert centres[LABELS == 2].min() > centres[LABELS == 0].max()


def test_each_clip_loses_the_hot_pixels_of_its_own_camera():
    def scene(random, label):
        t, points = small_shape(random, label)
        hot = random.choice(random.integers(100, 200, (3, 2)) @ [1, 1j], 2 * COUNT)
        return np.r_[t, times(random, 2 * COUNT)], np.r_[points + 40 + 50j, hot]

    model = spiking.model("hats").fit(clips_of(scene, (200, 200)), LABELS)
    unseen = model.preprocess(clips_of(scene, (200, 200), seed=1))
    assert model.plan_.value("own_hot_pixels") and "own_hot_pixels" not in plan_for(shapes)
    assert {len(clip.events()) for clip in unseen} == {COUNT} and model.sensor_.width < 48
