"""Tiny files and values under the names that the manual's examples take for granted."""

from functools import partial
from importlib import import_module
from pathlib import Path

import imageio.v3 as imageio
import numpy as np

import spiking
from benchmarks import event_files

WIDTH, HEIGHT, CLIP_US = 16, 12, 400_000
CLASSES = ("cat", "dog")
PICTURES = np.random.default_rng(0).integers(110, 140, (12, 8, 8), np.uint8)
LABELS = CLASSES * 6


def clip(label, seed=0, start_us=0):
    """Events all over, and most of them on the class's side."""
    side = CLASSES.index(label)
    random = np.random.default_rng([side, seed])
    own_half = random.integers(0, WIDTH // 2, 400) + WIDTH // 2 * side
    x = np.where(random.random(400) < 0.8, own_half, random.integers(0, WIDTH, 400))
    y, p = random.integers(0, HEIGHT, 400), random.integers(0, 2, 400)
    return spiking.Events(start_us + np.arange(400) * CLIP_US // 400, x, y, p, WIDTH, HEIGHT)


def write_files(folder):
    """Eight subjects to train on, with two takes of each class, and two to test on, with one."""
    rows = []
    takes = [("Train", seed // 2, seed) for seed in range(16)] + [("Test", n, n) for n in (20, 21)]
    for split, subject, seed in takes:
        for label in CLASSES:
            path = f"{split}/{label}/{seed}.aedat"
            spiking.write(folder / "recordings" / path, clip(label, seed))
            spiking.write(
                folder / f"neuroiv/gaze/{subject}/{label}/{seed}.aedat", clip(label, seed)
            )
            rows.append(f"{path},{label},s{subject},normal,{folder / 'pictures/cat'},{split}")
    header = "path,label,subject,light,depth,split\n"
    (folder / "recordings/manifest.csv").write_text(header + "\n".join(rows))
    (folder / "manifest.csv").write_text(header + "\n".join(f"recordings/{row}" for row in rows))
    for name in ("clip.aedat4", "a.aedat4", "b.aedat4", "huge.aedat", "long.aedat"):
        spiking.write(folder / name, clip("cat", 30))
    (folder / "clip.raw").write_bytes(event_files.evt3(clip("cat", 30, start_us=1_900_000)))
    for number, label in enumerate(LABELS[:4]):
        (folder / "pictures" / label).mkdir(parents=True, exist_ok=True)
        imageio.imwrite(folder / "pictures" / label / f"{number}.png", PICTURES[number])
    imageio.imwrite(folder / "clip.mp4", PICTURES[:3].repeat(2, 1).repeat(2, 2), fps=25)
    np.savez(folder / "cifar10.npz", images=PICTURES, labels=LABELS)
    for name, target in {
        "cifar10_images.npz": "cifar10.npz",
        "nmnist": "recordings",
        "long": "recordings",
        "braille": "recordings",
        "dvs128_objects": "recordings",
        "test_recordings": "recordings/Test",
        "CIFAR10-DVS": "recordings/Train",
    }.items():
        (folder / name).symlink_to(target)


def gestures():
    """The built-in set's shape: subjects, two kinds of light and a second camera."""
    kinds = [(label, n) for n in range(6) for label in CLASSES]
    clips = [_paired(clip(label, n), f"{label} {n}") for label, n in kinds]
    subjects, lights = [n // 2 for _, n in kinds], [("normal", "low")[n % 2] for _, n in kinds]
    labels = [label for label, _ in kinds]
    return spiking.Dataset(clips, labels, subjects, tags={"light": lights}, name="gestures")


def _paired(events, name):
    frames = {"depth": _depth_frames, "rgb": _rgb_frames}
    return spiking.Recording.generated(events.events, name=name, frames=frames)


def _depth_frames(count):
    return np.resize(PICTURES, (count or 4, 1, 8, 8)).astype(np.uint16)


def _rgb_frames(count):
    return np.resize(PICTURES, (count or 4, 3, 8, 8))


def _trained(name):
    data = spiking.dataset("recordings/Train")
    return spiking.model(name).fit(data.recordings, data.labels)


class Names(dict):
    """A page's variables. One that an example uses without making it is made here, on demand."""

    def __init__(self, model):
        super().__init__(__name__="__main__")
        self._makers = {
            "spiking": lambda: spiking,
            "np": lambda: np,
            "torch": partial(import_module, "torch"),
            "tonic": partial(import_module, "tonic"),
            **dict.fromkeys(("events", "clip", "chunk"), partial(clip, "cat", 30)),
            "clips": lambda: [clip("cat", 30), clip("dog", 30)],
            "packets": lambda: [clip("cat", 30), clip("dog", 30, CLIP_US)],
            "state": lambda: None,
            "data": partial(spiking.dataset, "recordings"),
            "train_data": partial(spiking.dataset, "recordings/Train"),
            "test_data": partial(spiking.dataset, "recordings/Test"),
            "recording": lambda: spiking.Recording(
                "a.aedat4", frames={"rgb": Path("pictures/cat")}
            ),
            "model": partial(_trained, model),
            "picture": lambda: PICTURES[0],
            "images": lambda: PICTURES,
            "labels": lambda: LABELS,
            "frames": lambda: PICTURES[:3] / 255,
            "times_us": lambda: [0, 1000, 2000],
            "source": lambda: zip([0, 1000, 2000], PICTURES, strict=False),
        }

    def __missing__(self, name):
        self[name] = self._makers[name]()
        return self[name]
