"""Late fusion: a network for each modality, with their probabilities averaged."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from baselines.video.classifier import ArchitectureName, VideoClassifier, Width
from baselines.video.frames import Modality, recording_with
from spiking.analysis.motion import ClipStats
from spiking.data.pictures import MODALITIES
from spiking.errors import SpikingError
from spiking.events import Clip
from spiking.models import Classifier, Costs, LabelledClips, model
from spiking.models.estimator import check_is_fitted
from spiking.models.file import SavedModel, State
from spiking.models.parameters import Count, Seed
from spiking.planning import Plan
from spiking.transforms.preprocessing import Preprocessing, original_clip


class LateFusion(Classifier):
    """One video network for each modality, with their probabilities averaged.

    Parameters
    ----------
    network : {"cnn-lstm", "lrcn", "c3d", "mict"}
    modalities : tuple of str, optional
        By default, all that every training clip has.
    width, frames, epochs, seed
        These go to each network.
    settings : dict, optional
        Further parameters for each network.
    """

    network: ArchitectureName = "c3d"
    modalities: tuple[Modality, ...] | None = None
    width: Width | None = None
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
        fused.classes_, fused.members_ = members[0].classes_, list(members)
        fused.preprocessing_ = Preprocessing(members[0].input_sensor_)
        fused.clip_stats_, fused.history_ = ClipStats(), []
        fused.plan_, fused.failure_ = Plan(), None
        fused.training_digests_ = b"".join(member.training_digests_ for member in members)
        return fused

    def notes(self) -> list[str]:
        fused = ", ".join(member.modality for member in self.members_)
        own = (note for member in self.members_ for note in member.notes())
        return [f"The mean of one network each on: {fused}.", *dict.fromkeys(own)]

    def learn(self, training: LabelledClips, validation: LabelledClips | None) -> None:
        recordings = list(map(original_clip, training.clips))
        available = [getattr(recording, "modalities", ()) for recording in recordings]
        shared = [name for name in MODALITIES if all(name in names for names in available)]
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
        held_out = validation and (validation.clips, self.classes_[validation.targets])
        self.members_ = []
        for modality in modalities:
            member: Any = model(self.network, **settings | (self.settings or {}))
            member.set_params(modality=modality)
            labels = self.classes_[training.targets]
            member.fit(training.clips, labels, training.groups, held_out, training.callbacks)
            self.members_.append(member)

    def is_cut_short(self, training: LabelledClips) -> bool:
        return all(member.cut_short_ for member in self.members_)

    def evidence(self, clips: Sequence[Clip]) -> np.ndarray:
        return np.mean([member.predict_proba(clips) for member in self.members_], axis=0)

    def count_costs(self, clips: Sequence[Clip]) -> Costs:
        costs = {member.modality: member.costs(clips) for member in self.members_}
        layers = {
            f"{modality} {name}": work
            for modality, own in costs.items()
            for name, work in own.layers.items()
        }
        return Costs.of_layers(sum(own.parameters for own in costs.values()), layers)

    def get_state(self) -> State:
        members = [member.to_saved() for member in self.members_]
        arrays = {
            f"{index}/{name}": array
            for index, saved in enumerate(members)
            for name, array in saved.state.arrays.items()
        }
        return State(arrays, {"members": [saved.document() for saved in members]})

    def set_state(self, state: State) -> None:
        self.members_ = []
        for index, document in enumerate(state.metadata["members"]):
            arrays = {
                name.removeprefix(f"{index}/"): array
                for name, array in state.arrays.items()
                if name.startswith(f"{index}/")
            }
            self.members_.append(VideoClassifier.from_saved(SavedModel.of(document, arrays)))
