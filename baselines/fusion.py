"""Late fusion: a network for each modality, with their probabilities averaged."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from baselines.video import VideoClassifier
from baselines.video.frames import Modality, recording_with, unwrapped
from spiking.data.pictures import MODALITIES
from spiking.errors import SpikingError
from spiking.models import model
from spiking.models.base import Classifier, Costs, Labelled
from spiking.models.clips import SizedClip
from spiking.models.parameters import Count, Range, Seed


@dataclass(kw_only=True, eq=False, repr=False)
class LateFusion(Classifier):
    """One `network` for each of `modalities`, by default all that every training clip has.

    `width`, `frames`, `epochs` and `seed` go to each network, as does anything in `settings`.
    """

    network: Literal["cnn-lstm", "lrcn", "c3d", "mict"] = "c3d"
    modalities: tuple[Modality, ...] | None = None
    width: Annotated[float, Range(0, 8, above=True)] = 1.0
    frames: Count | None = None
    epochs: Count | None = None
    settings: dict[str, Any] | None = None
    seed: Seed = 0

    takes_events = False

    @classmethod
    def of(cls, members: Sequence[VideoClassifier]) -> Self:
        """The fusion of networks that are already trained, on the same classes."""
        for member in members:
            check_is_fitted(member)
        if len({(tuple(member.classes_), member.input_sensor_) for member in members}) != 1:
            raise SpikingError("Fusion takes networks with the same classes and the same sensor.")
        fused = cls(modalities=tuple(member.modality for member in members))
        fused.classes_, fused.sensor_ = members[0].classes_, members[0].input_sensor_
        fused.members_, fused.history_, fused._fitted = list(members), [], True
        return fused

    def notes(self) -> list[str]:
        fused = ", ".join(member.modality for member in self.members_)
        own = (note for member in self.members_ for note in member.notes())
        return [f"The mean of one network each on: {fused}.", *dict.fromkeys(own)]

    def _fit(self, training: Labelled, validation: Labelled | None) -> None:
        recordings = list(map(unwrapped, training.clips))
        held = [getattr(recording, "modalities", ()) for recording in recordings]
        shared = [name for name in MODALITIES if all(name in names for names in held)]
        modalities = list(dict.fromkeys(self.modalities or ["events", *shared]))
        if len(modalities) < 2:
            raise SpikingError(
                f"Fusion takes two modalities or more, and has only {modalities[0]}. Pair every "
                f"recording with frames in a manifest's columns: {', '.join(MODALITIES)}."
            )
        for modality in set(modalities) - {"events"}:
            for recording in recordings:
                recording_with(recording, modality)
        settings = {name: getattr(self, name) for name in ("width", "frames", "epochs", "seed")}
        watched = validation and (validation.clips, self.classes_[validation.targets])
        self.members_ = []
        for modality in modalities:
            member: Any = model(self.network, **settings | (self.settings or {}))
            member.set_params(modality=modality)
            labels = self.classes_[training.targets]
            self.members_.append(member.fit(training.clips, labels, training.groups, watched))

    def _evidence(self, clips: Sequence[SizedClip]) -> np.ndarray:
        return np.mean([member.predict_proba(clips) for member in self.members_], axis=0)

    def _costs(self, clips: Sequence[SizedClip]) -> Costs:
        costs = [member.costs(clips) for member in self.members_]
        return Costs(
            sum(cost.parameters for cost in costs),
            sum(cost.accumulates or 0 for cost in costs),
            sum(cost.multiply_accumulates or 0 for cost in costs),
        )

    def _state(self) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        arrays: dict[str, np.ndarray] = {}
        described = []
        for index, member in enumerate(self.members_):
            own, facts = member._state()
            arrays |= {f"{index}/{name}": array for name, array in own.items()}
            hot_pixels = member.filters_.hot_pixels if member.filters_ else ()
            described.append((member.name, member.get_params(deep=False), facts, hot_pixels))
        return arrays, {"members": described}

    def _restore(self, arrays: dict[str, np.ndarray], facts: dict[str, Any]) -> None:
        self.members_ = []
        for index, (name, parameters, own_facts, hot_pixels) in enumerate(facts["members"]):
            member: Any = model(name, **parameters)
            member.classes_, member.history_ = self.classes_, []
            member._take_input(self.sensor_, member._filters_with(np.array(hot_pixels, np.int32)))
            prefix = f"{index}/"
            own = {
                key.removeprefix(prefix): arrays[key] for key in arrays if key.startswith(prefix)
            }
            member._restore(own, own_facts)
            member._fitted = True
            self.members_.append(member)
