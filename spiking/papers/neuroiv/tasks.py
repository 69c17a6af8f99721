"""Finding the paper's tasks and light levels in a user's data set."""

import re
from collections import Counter

import numpy as np

from spiking.data import Dataset
from spiking.errors import SpikingError
from spiking.papers.neuroiv.published import TASKS

_TASK_WORDS = {"drowsiness": "drows", "gaze": "gaze", "gesture": "gesture"}
_LOW_LIGHT_WORDS = {"low", "lowlight", "dim", "dimmed", "dark", "dusk", "night"}
_NORMAL_LIGHT_WORDS = {"normal", "day", "daylight", "daytime", "bright", "high", "natural"}
_QUICK_SUBJECTS, _QUICK_TAKES = 10, 2


def letters(name: str) -> str:
    """A class name without its case, spaces or numbering: "04_move_left" is "MoveLeft"."""
    return re.sub("[^a-z]", "", name.lower())


_TASK_OF_CLASS = {letters(label): name for name, task in TASKS.items() for label in task.classes}


def split_tasks(data: Dataset) -> dict[str, Dataset]:
    """The data by its `task` tag, else by the paper's class names, else as one task.

    A task that is one of the paper's has its name in `TASKS`.
    """
    if "task" in data.tags:
        tags = data.tags["task"].tolist()
        known = {tag: _paper_task(tag) for tag in set(tags)}
        uses = Counter(known.values())
        names = [known[tag] if uses[known[tag]] == 1 else tag for tag in tags]
    elif all(letters(label) in _TASK_OF_CLASS for label in data.classes):
        names = [_TASK_OF_CLASS[letters(label)] for label in data.labels]
    else:
        names = [data.name] * len(data)
    return {name: data.subset(np.equal(names, name)) for name in sorted(set(names))}


def _paper_task(tag: str) -> str:
    return next((name for name, word in _TASK_WORDS.items() if word in tag.lower()), tag)


def in_low_light(data: Dataset) -> np.ndarray:
    """Which clips' `light` tag says low. A blank tag is normal light."""
    tags = data.tags.get("light", np.full(len(data), ""))
    low = []
    for tag in np.unique(tags).tolist():
        words = set(re.findall("[a-z]+", tag.lower()))
        if words & _LOW_LIGHT_WORDS:
            low.append(tag)
        elif tag.strip() and not words & _NORMAL_LIGHT_WORDS:
            raise SpikingError(
                f"The light tag {tag!r} is neither 'normal' nor 'low'. Use those two, or give the "
                "column another name to train on all clips."
            )
    return np.isin(tags, low)


def small_part(data: Dataset, seed: int) -> Dataset:
    """Ten subjects with two takes of a class in each light, or twenty clips with no subjects."""
    if data.subjects is None:
        people, takes = np.zeros(len(data)), _QUICK_SUBJECTS * _QUICK_TAKES
    else:
        people, takes = data.subjects, _QUICK_TAKES
    sides = np.zeros(len(data)) if data.splits is None else data.splits
    random, kept = np.random.default_rng(seed), np.zeros(len(data), bool)
    for side in np.unique(sides):
        chosen = random.permutation(np.unique(people[sides == side]))[:_QUICK_SUBJECTS]
        kept |= (sides == side) & np.isin(people, chosen)
    seen: Counter[tuple[object, ...]] = Counter()
    kinds = list(zip(people, sides, data.labels, in_low_light(data), strict=True))
    for row in random.permutation(np.flatnonzero(kept)):
        seen[kinds[row]] += 1
        kept[row] = seen[kinds[row]] <= takes
    return data.subset(kept)
