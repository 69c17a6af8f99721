"""Testing saved models: opening them, and finding the clips that none of them has learned."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np

from spiking.data import Dataset
from spiking.data.splits import Fold, Split, make_folds
from spiking.errors import SpikingError
from spiking.models import Classifier, load
from spiking.models.borrowing import is_fitted
from spiking.models.seen import overlap_with
from spiking.utils.files import PathLike
from spiking.utils.formatting import counted

TrainedModels = PathLike | Iterable[PathLike] | Mapping[str, Classifier | PathLike]


def opened_models(given: TrainedModels) -> tuple[dict[str, Classifier], dict[str, Path]]:
    """The models by name, and the files of those that came from one. A file's name is its stem."""
    if not isinstance(given, Mapping):
        listed = list(given) if isinstance(given, Iterable) and type(given) is not str else [given]
        if not listed or not all(isinstance(one, str | os.PathLike) for one in listed):
            raise SpikingError('Give the models\' files, or name each one: {"mine": trained}.')
        paths = list(map(Path, listed))
        stems = Counter(path.stem for path in paths)
        given = {path.stem if stems[path.stem] == 1 else str(path): path for path in paths}
    files = {name: Path(one) for name, one in given.items() if not isinstance(one, Classifier)}
    models = {k: one if isinstance(one, Classifier) else load(one) for k, one in given.items()}
    for name in (name for name, one in models.items() if not is_fitted(one)):
        raise SpikingError(f"{name} is not trained. To train and test it, use compare.")
    return models, files


def unseen_split(data: Dataset, models: Mapping[str, Classifier]) -> Split:
    """One fold with only test clips: the data's test part, less what any model was trained on."""
    rows, part = np.arange(len(data)), ""
    if data.splits is not None and {"train"} < set(data.splits):
        rows, part = make_folds(data).folds[0].test, " of the data's test part"
    digests = b"".join(one.training_digests_ for one in models.values())
    seen, related = overlap_with(data, digests)
    kept = rows[~related[rows] if data.shared_subjects == frozenset() else ~seen[rows]]
    if not len(kept):
        raise SpikingError(
            f"No clip of {data.name} is held out: {counted(int(seen.sum()), 'clip')} had been "
            "trained on, and the rest share a subject or recording with those. Give other data."
        )
    for name, one in models.items():
        known = list(map(str, one.classes_))
        if unknown := sorted(set(data.labels[kept].tolist()) - set(known)):
            raise SpikingError(
                f"{name} does not know the classes {unknown}, only {known}. Leave those clips out, "
                "or teach it with `spiking train --from`."
            )
    description = f"Saved models, tested on {counted(len(kept), 'clip')}{part} with no training."
    if left_out := len(rows) - len(kept):
        description += (
            f" {counted(left_out, 'clip')} were left out, since a model was trained on them or on "
            "their subject or recording."
        )
    if unsure := [name for name, one in models.items() if not one.training_digests_]:
        description += f" The training clips of {', '.join(unsure)} are unknown, and may be here."
    return Split(data.subset(kept), [Fold(np.arange(0), np.arange(len(kept)))], description)
