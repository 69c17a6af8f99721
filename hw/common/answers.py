"""Labels as class indices, and how a chip's answers compare with the float model's."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from spiking.data import Dataset
from spiking.errors import SpikingError
from spiking.evaluate.scores import NO_ANSWER
from spiking.models import Classifier


def class_indices(model: Classifier, labels: Iterable[object]) -> np.ndarray:
    """Each label's index in `model.classes_`, or `NO_ANSWER` if it is not there."""
    indices = {str(name): index for index, name in enumerate(model.classes_)}
    return np.array([indices.get(str(label), NO_ANSWER) for label in labels])


def targets_of(model: Classifier, data: Dataset) -> np.ndarray:
    targets = class_indices(model, data.labels)
    if len(unknown := data.labels[targets == NO_ANSWER]):
        raise SpikingError(
            f"{data.name} has the class {str(unknown[0])!r}, which the model was not trained on. "
            f"Its classes are: {', '.join(map(str, model.classes_))}."
        )
    return targets


def accuracy_summary(
    model: Classifier, test: Dataset, overlap: dict[str, Any], on_chip: np.ndarray
) -> dict[str, Any]:
    """The part of deploy.json that every chip has. `on_chip` holds its answers, as indices."""
    targets, answers = targets_of(model, test), class_indices(model, model.predict(test.recordings))
    return {
        "model": type(model).__name__,
        "classes": model.classes_.tolist(),
        "data": {"name": test.name, "clips": len(test), "simulated": test.simulated, **overlap},
        "accuracy": {
            "float": float(np.mean(answers == targets)),
            "quantized": float(np.mean(on_chip == targets)),
        },
        "changed_answers": int(np.sum(answers != on_chip)),
        "unanswered": int(np.sum(on_chip == NO_ANSWER)),
    }
