"""Distillation: a share of a network's targets is the class probabilities of another model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from spiking.encoders.counts import CountEncoder
from spiking.errors import SpikingError
from spiking.events import Clip
from spiking.models.borrowing import TRAINED_BEFORE, borrowed, title_of
from spiking.models.labelled import LabelledClips
from spiking.planning import Choice
from spiking.planning.counts import INPUT_SETTINGS
from spiking.training.distributed import Objective
from spiking.transforms.preprocessing import original_clip

# A teacher that is trained here takes these from its student, and so gets the same input.
_SHARED = *INPUT_SETTINGS, "seed", "device", "checkpoint"


@dataclass(frozen=True)
class Teacher:
    """A fitted model, the places of the student's classes among its own, and its share of a target.

    If it takes the student's input, it labels each augmented batch. Otherwise it labels `clips`.
    """

    model: Any
    columns: list[int]
    weight: float
    clips: Sequence[Clip] | None

    @classmethod
    def for_student(cls, student: Any, training: LabelledClips) -> "Teacher":
        """Open or train the student's teacher, and note it in the student's plan."""
        title, encoder, clips = title_of(student.teacher), student.encoder_, training.clips
        settings = {name: student.setting(name) for name in _SHARED} | {"epochs": student.epochs}
        settings |= vars(student.make_recipe().augmentation)
        model: Any
        model, origin = borrowed(student, "teacher", training._replace(callbacks=()), settings)
        if origin == TRAINED_BEFORE:
            clips = list(map(original_clip, clips))
        elif isinstance(encoder, CountEncoder):
            encoder = replace(encoder, preprocessing=model.preprocessing_)
        known, wanted = (list(map(str, one.classes_)) for one in (model, student))
        if missing := sorted(set(wanted) - set(known)):
            raise SpikingError(
                f"The teacher {title} does not know the classes {missing}. Give one that was "
                "trained on these classes, or a model's name."
            )
        sees_batches = (
            isinstance(encoder, CountEncoder)
            and getattr(model, "encoder_", None) == encoder
            and model.torch_device == student.torch_device
        )
        seen = "each augmented batch" if sees_batches else "the clips, since its input differs"
        student.plan_["teacher"] = Choice(title, f"It was trained {origin}, and labelled {seen}.")
        columns = list(map(known.index, wanted))
        return cls(model, columns, student.teacher_weight, None if sees_batches else clips)

    def clip_targets(self, targets: np.ndarray) -> np.ndarray:
        """The `(clip, class)` target probabilities, before any batch is seen."""
        truth = np.eye(len(self.columns), dtype=np.float32)[targets]
        if self.clips is None:
            return truth
        taught = torch.from_numpy(self.model.predict_proba(self.clips)).float()
        return self._mixed(torch.from_numpy(truth), taught).numpy()

    def guiding(self, objective: Objective) -> Objective:
        """`objective`, with the teacher's view of each batch among its targets."""
        if self.clips is not None:
            return objective
        own_objective, count = self.model.objective(), len(self.model.classes_)

        def guided(batch: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
            with torch.no_grad():
                _, logits = own_objective(batch, targets.new_zeros(len(batch), count))
            return objective(batch, self._mixed(targets, logits.float().softmax(1)))

        return guided

    def _mixed(self, truth: Tensor, taught: Tensor) -> Tensor:
        # Slices need no index from the host, which a CUDA graph could not record.
        taught = torch.stack([taught[:, column] for column in self.columns], 1) + 1e-12
        return truth.lerp(taught / taught.sum(1, keepdim=True), self.weight)
