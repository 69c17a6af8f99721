import pickle

import imageio.v3 as iio
import numpy as np
import pytest
from PIL import Image

import spiking
from spiking import SpikingError
from spiking.cli import main
from spiking.data.simulated import simulated
from spiking.simulate import DVS, Rig, film_folder
from spiking.simulate.scenes import find_scenes

RIG = Rig((20, 12), loops=1)
IMAGES = np.random.default_rng(0).integers(0, 256, (4, 6, 10, 3), np.uint8)


@pytest.fixture
def archive(tmp_path):
    path = tmp_path / "pets_small.npz"
    np.savez(path, images=IMAGES, labels=[1, 0, 1, 0], class_names=["cat", "dog"])
    return path


def by_name(data):
    return {str(one).split("/")[-1].removesuffix(".aedat"): one.events() for one in data.recordings}


def test_the_folder_is_laid_out_like_cifar10_dvs_and_equals_the_unstored_set(archive, tmp_path):
    film_folder(archive, tmp_path / "out", rig=RIG, seed=5)
    assert (tmp_path / "out" / "dog" / "pets_dog_1.aedat").is_file()
    stored, unstored = spiking.dataset(tmp_path / "out"), simulated(archive, rig=RIG, seed=5)
    assert stored.simulated and unstored.simulated
    assert unstored.labels.tolist() == ["dog", "cat", "dog", "cat"]
    assert by_name(stored) == by_name(pickle.loads(pickle.dumps(unstored)))


def test_a_second_run_fills_only_the_gaps(archive, tmp_path):
    film_folder(archive, tmp_path / "out", rig=RIG)
    lost = tmp_path / "out" / "cat" / "pets_cat_1.aedat"
    content = lost.read_bytes()
    lost.unlink()
    filmed = film_folder(archive, tmp_path / "out", rig=RIG)
    assert (filmed.recordings, filmed.kept, lost.read_bytes()) == (1, 3, content)


def test_a_folder_never_mixes_settings_or_pictures(archive, tmp_path):
    out = tmp_path / "out"
    film_folder(archive, out, rig=RIG)
    with pytest.raises(SpikingError, match=r"other settings \(seed\)"):
        film_folder(archive, out, rig=RIG, seed=1)
    np.savez(archive, images=IMAGES[::-1], labels=["dog", "cat", "dog", "cat"])
    with pytest.raises(SpikingError, match="not from these pictures"):
        film_folder(archive, out, rig=RIG)
    (out / ".simulation.json").unlink()
    with pytest.raises(SpikingError, match="already holds recordings"):
        film_folder(archive, out, rig=RIG)


@pytest.mark.parametrize("images", [IMAGES / 255, IMAGES.astype(int), IMAGES.transpose(0, 3, 1, 2)])
def test_other_array_forms_give_the_same_pictures(tmp_path, images):
    np.savez(tmp_path / "a.npz", images=images, labels=np.ones((4, 1)))
    scenes = find_scenes(tmp_path / "a.npz")
    assert scenes[3].name == "1/a_1_3"
    assert np.array_equal([scene.source for scene in scenes], IMAGES)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": IMAGES}, "no images or labels, only: x"),
        ({"images": IMAGES, "labels": [0]}, "4 images but 1 labels"),
        ({"images": IMAGES - 128.0, "labels": [0] * 4}, "0 to 255"),
        ({"images": IMAGES, "labels": ["../up"] * 4}, "cannot name a folder"),
        ({"images": IMAGES, "labels": [2] * 4, "class_names": ["a"]}, "class_names"),
    ],
)
def test_a_bad_archive_is_explained(tmp_path, arrays, message):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(SpikingError, match=message):
        find_scenes(tmp_path / "a.npz")


def test_picture_folders_keep_their_split_and_every_file(tmp_path):
    grey = IMAGES[0, ..., 0]
    files = {"Train/a/x.PNG": grey, "Train/a/x.bmp": grey, "test/b/deep.png": grey * np.uint16(257)}
    for name, picture in (files | {"test/b/._deep.png": grey}).items():
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(picture).save(tmp_path / "in" / name)
    film_folder(tmp_path / "in", tmp_path / "out", rig=RIG)
    for data in (spiking.dataset(tmp_path / "out"), simulated(tmp_path / "in", rig=RIG)):
        pairs = sorted(zip(data.labels, data.splits, strict=True))
        assert pairs == [("a", "train"), ("a", "train"), ("b", "test")]
        counts = [len(recording.events()) for recording in data.recordings]
        assert max(counts) < 1.3 * min(counts)


def test_links_are_followed_and_a_broken_one_is_named(tmp_path):
    for folder in ("in/cat", "elsewhere"):
        (tmp_path / folder).mkdir(parents=True)
        Image.fromarray(IMAGES[0]).save(tmp_path / folder / "0.png")
    (tmp_path / "in" / "dog").symlink_to(tmp_path / "elsewhere")
    assert [scene.name for scene in find_scenes(tmp_path / "in")] == ["cat/0", "dog/0"]
    (tmp_path / "in" / "cat" / "gone.png").symlink_to(tmp_path / "nowhere")
    with pytest.raises(SpikingError, match=r"gone\.png: No such file"):
        film_folder(tmp_path / "in", tmp_path / "out", rig=RIG)


def test_single_files_join_one_folder_and_an_animated_gif_is_a_video(tmp_path):
    first, *others = map(Image.fromarray, IMAGES)
    first.save(tmp_path / "still.gif")
    delays_ms = [30, 200, 70, 500]
    first.save(tmp_path / "moving.gif", save_all=True, append_images=others, duration=delays_ms)
    for name in ("still", "moving", "still"):
        film_folder(tmp_path / f"{name}.gif", tmp_path / "out", rig=RIG)
    durations = [spiking.read(path).duration_us for path in sorted(tmp_path.glob("out/*.aedat"))]
    assert durations == [300_000, 200_000]


@pytest.mark.parametrize("fps", [20, 2000])
def test_a_video_keeps_its_time_and_movement(tmp_path, fps):
    frames = np.full((11, 32, 64, 3), 40, np.uint8)
    for index, frame in enumerate(frames):
        frame[:, 4 * index : 4 * index + 8] = 230
    iio.imwrite(tmp_path / "bar.mp4", frames, fps=fps, plugin="FFMPEG")
    camera = DVS(shot_hz=0, refractory_us=0)
    film_folder(tmp_path / "bar.mp4", tmp_path / "out", rig=Rig((32, 16), dvs=camera))
    events = spiking.read(tmp_path / "out" / "bar.aedat")
    assert events.duration_us == 10**7 / fps
    on = events.p == 1
    assert np.polyfit(events.t[on] / 1e6, events.x[on], 1)[0] == pytest.approx(2 * fps, rel=0.1)


@pytest.mark.parametrize("name", ["cut.png", "cut.mp4", "cut.npz", "notes.txt"])
def test_an_unreadable_file_is_named(tmp_path, name):
    (tmp_path / name).write_bytes(b"not what it claims to be")
    with pytest.raises(SpikingError, match=name):
        film_folder(tmp_path / name, tmp_path / "out", rig=RIG)
    assert not list(tmp_path.rglob("*.aedat"))


def test_a_picture_in_a_format_that_cannot_be_read_is_not_passed_over(tmp_path):
    Image.fromarray(IMAGES[0]).save(tmp_path / "first.png")
    (tmp_path / "phone.HEIC").write_bytes(b"ftypheic")
    with pytest.raises(SpikingError, match=r"phone\.HEIC.*Save it as PNG"):
        film_folder(tmp_path, tmp_path / "out", rig=RIG)


def test_the_command_sets_the_rig_and_the_camera(archive, tmp_path, capsys):
    def run(*options):
        with pytest.raises(SystemExit) as exit_status:
            main(["simulate", str(archive), "--out", str(tmp_path / "out"), *options])
        return exit_status.value.code, "".join(capsys.readouterr())

    status, text = run("--size", "20x12", "--loops", "2", "--set", "refractory_us=1s")
    assert (status, "Simulated recordings written" in text) == (0, True)
    events = spiking.read(tmp_path / "out" / "cat" / "pets_cat_0.aedat")
    assert (events.sensor[:2], events.duration_us) == ((20, 12), 400_000)
    assert np.bincount(events.y * 20 + events.x).max() == 1
    status, text = run("--set", "treshold_on=1")
    assert (status, "Did you mean 'threshold_on'" in text) == (1, True)
