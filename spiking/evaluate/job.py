"""Training and testing one model on one fold, with one seed."""

import platform
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from sklearn.base import clone

from spiking.errors import SpikingError
from spiking.evaluate.continuous import timelines
from spiking.evaluate.measurements import Probes, measure, noting_errors, timed
from spiking.evaluate.records import NOT_JUDGED, Run
from spiking.evaluate.scores import NO_ANSWER
from spiking.evaluate.sources import check_loaded
from spiking.events import Clip
from spiking.models import Classifier
from spiking.models.diagnosis import FailedTrainingWarning
from spiking.models.file import SavedModel
from spiking.utils.epochs import Callback
from spiking.utils.parallel import core_count

NOT_SAVED = "The trained model could not be saved"


class Subset(NamedTuple):
    """The training, validation or test clips of a fold."""

    clips: Sequence[Clip]
    labels: np.ndarray
    groups: np.ndarray

    def at(self, indices: np.ndarray) -> "Subset":
        return Subset(
            [self.clips[at] for at in indices], self.labels[indices], self.groups[indices]
        )


@dataclass(frozen=True, repr=False)
class Job:
    """The picklable inputs of a run. Only its callbacks write files, so it can run on any worker.

    `modules` holds the hashes of the model's source. Without `training`, the model is trained
    already. `repeat` counts the seeds from 0.
    """

    name: str
    fold: int
    key: str
    model: Classifier
    modules: dict[str, str]
    classes: Sequence[str]
    training: Subset | None
    validation: Subset | None
    test: Subset
    probes: Probes
    repeat: int = 0
    score_parts: bool = False
    returns_model: bool = False
    callbacks: Sequence[Callback] = ()

    @property
    def seed(self) -> int | None:
        return getattr(self.model, "seed", None)

    def run(self) -> tuple[Run, SavedModel | None]:
        """Train a fresh copy of the model and test it.

        The model is returned as plain data, which a cluster's client can store without a GPU.
        """
        check_loaded(self.modules)
        model, fit_seconds = self.model, None
        if self.training is not None:
            parts = self.training, self.validation, self.callbacks
            model, fit_seconds = timed(trained_copy, self.model, *parts)
        labels, predict_seconds = timed(model.predict, self.test.clips)
        indices = {name: index for index, name in enumerate(self.classes)}
        predicted = [
            NO_ANSWER if label == model.no_label_ else indices[str(label)] for label in labels
        ]
        run = Run(self.key, self.fold, predicted, fit_seconds, predict_seconds, seed=self.seed)
        run.history = [{name: float(row[name]) for name in row} for row in model.history_]
        run.notes, run.plan = list(model.notes()), dict(model.plan_)
        if model.failure_:
            run.notes.append(f"{NOT_JUDGED} {model.failure_}")
        run.machine = f"{platform.system()} {platform.machine()}, {core_count()} CPU cores"
        if self.score_parts and hasattr(model, "score_parts"):
            run.part_accuracy = float(model.score_parts(self.test.clips, self.test.labels))
        wrong = np.flatnonzero(labels.astype(str) != self.test.labels)
        measure(model, run, self.test.clips, self.test.labels, wrong, self.probes, self.repeat)
        if self.training is None and model.takes_events:
            with noting_errors("Detection could not be scored", run):
                run.timelines = list(timelines(model, self.test.clips, self.test.labels))
        check_loaded(self.modules)  # for modules that the run itself imported
        if self.returns_model:
            with noting_errors(NOT_SAVED, run):
                saved = model.to_saved()
                saved.document()  # refuses a state that is not plain data
                return run, saved
        return run, None


def trained_copy(
    untrained: Classifier,
    training: Subset,
    validation: Subset | None = None,
    callbacks: Sequence[Callback] = (),
) -> Classifier:
    """A fitted clone. A failed training is an error, unless its settings cut it short."""
    model: Classifier = clone(untrained)
    with warnings.catch_warnings(action="ignore", category=FailedTrainingWarning):
        model.fit(*training, validation and validation[:2], callbacks)
    if model.failure_ and not model.cut_short_:
        raise SpikingError(f"Its training failed. {model.failure_}")
    return model
