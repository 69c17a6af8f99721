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


def normalise_label(name: str) -> str:
    """Drop case, spaces and numbering, so that "04_move_left" matches "MoveLeft"."""
    return re.sub("[^a-z]", "", name.lower())


_TASK_OF_CLASS = {
    normalise_label(label): name for name, task in TASKS.items() for label in task.classes
}


def split_tasks(data: Dataset) -> dict[str, Dataset]:
    """Split the data by its `task` tag, else by the paper's class names, else not at all.

    A task that matches one of the paper's gets its name from `TASKS`.
    """
    if "task" in data.tags:
        tags = data.tags["task"].tolist()
        known = {tag: _paper_task(tag) for tag in set(tags)}
        uses = Counter(known.values())
        names = [known[tag] if uses[known[tag]] == 1 else tag for tag in tags]
    elif all(normalise_label(label) in _TASK_OF_CLASS for label in data.classes):
        names = [_TASK_OF_CLASS[normalise_label(label)] for label in data.labels]
    else:
        names = [data.name] * len(data)
    return {name: data.subset(np.equal(names, name)) for name in sorted(set(names))}


def _paper_task(tag: str) -> str:
    return next((name for name, word in _TASK_WORDS.items() if word in tag.lower()), tag)


def in_low_light(data: Dataset) -> np.ndarray:
    """A mask of the clips whose `light` tag means low light. A blank tag means normal light."""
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


def quick_subset(data: Dataset, seed: int) -> Dataset:
    """Keep ten subjects with two takes per class and light level, else twenty clips per class."""
    if data.subjects is None:
        subjects, takes = np.zeros(len(data)), _QUICK_SUBJECTS * _QUICK_TAKES
    else:
        subjects, takes = data.subjects, _QUICK_TAKES
    splits = np.zeros(len(data)) if data.splits is None else data.splits
    random, kept = np.random.default_rng(seed), np.zeros(len(data), bool)
    for split in np.unique(splits):
        chosen = random.permutation(np.unique(subjects[splits == split]))[:_QUICK_SUBJECTS]
        kept |= (splits == split) & np.isin(subjects, chosen)
    seen: Counter[tuple[object, ...]] = Counter()
    strata = list(zip(subjects, splits, data.labels, in_low_light(data), strict=True))
    for row in random.permutation(np.flatnonzero(kept)):
        seen[strata[row]] += 1
        kept[row] = seen[strata[row]] <= takes
    return data.subset(kept)
