"""What the models that start from someone else's weights have in common."""

from collections.abc import Sequence
from typing import Annotated, Any

import torch
from msgspec import Meta

from spiking.analysis.profile import DataProfile
from spiking.encoders.counts import CountEncoder
from spiking.errors import SpikingError
from spiking.events import Clip
from spiking.models import LabelledClips
from spiking.models.base import History
from spiking.models.parameters import Ceiling, Region
from spiking.models.torch_classifier import TorchClassifier
from spiking.transforms.preprocessing import Preprocessing

UNCHANGED_INPUT = "The network is not trained here, so its input stays as it is."


class Pretrained(TorchClassifier):
    """A model whose network comes with its weights. With `epochs=0`, `fit` changes none of them."""

    classes: tuple[Any, ...] | None = None
    ceiling: Ceiling | None = None
    epochs: Annotated[int, Meta(ge=0)] | None = None
    region: Region | None = "sensor"  # the network is built for the sensor's size

    def own_encoder(self) -> CountEncoder | None:
        """The encoder that the network was trained with, if it brings one."""
        raise NotImplementedError

    def make_preprocessing(self, clips: Sequence[Clip]) -> Preprocessing:
        if self.epochs == 0:
            for name, value in {"hot_pixels": False, "trim": False, "region": "sensor"}.items():
                self.plan_.choose(name, value, UNCHANGED_INPUT)
        return self.for_source(super().make_preprocessing(clips))

    def for_source(self, own: Preprocessing) -> Preprocessing:
        """This model's filters on top of those that the network was trained with."""
        encoder = self.own_encoder()
        return own if encoder is None else encoder.preprocessing.updated(**own.settings())

    def make_plan(self, profile: DataProfile) -> None:
        if self.epochs == 0:
            self.encoder_ = self.make_encoder(profile)
        else:
            super().make_plan(profile)

    def learn(self, training: LabelledClips, validation: LabelledClips | None) -> History:
        return self.adopt_weights() if self.epochs == 0 else super().learn(training, validation)

    def adopt_weights(self) -> History:
        """Take the network with no training, given `classes_` and `encoder_`."""
        self.peak_drives_ = {}
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(self.seed)
            self.network_ = self.build_network().to(self.torch_device).eval()
        return []

    def recover(self, training: LabelledClips) -> bool:
        return self.epochs != 0 and super().recover(training)

    def likely_cause(self, training: LabelledClips) -> str:
        if self.epochs != 0:
            return super().likely_cause(training)
        return (
            "With epochs=0 it was not trained here. Check that `classes` are in the order of its "
            "outputs, and that `inputs(clip)` is the input that it was trained for."
        )

    def classes_by_output(self, brought: Sequence[Any] | None, shape: tuple[int, ...]) -> list[str]:
        """The class of each group of outputs, for a network that `brought` these classes."""
        labels, own = list(map(str, self.classes_)), list(map(str, brought or ()))
        named = own if self.classes is None else list(map(str, self.classes))
        if own and set(named) <= set(own):
            named = own
        if self.classes is None and not set(named) & set(labels):
            named = sorted(labels, key=int) if all(map(str.isdecimal, labels)) else labels
            if not own and shape != (len(labels),):
                raise SpikingError(
                    f"The network gives steps of shape {shape}, but {len(labels)} classes have "
                    "clips. Give all of its classes, in the order of its outputs, as `classes`."
                )
        if own and len(named) != len(own):
            raise SpikingError(f"The network's outputs are for the classes {own}, not {named}.")
        if len(set(named)) < len(named) or not set(labels) <= set(named):
            raise SpikingError(
                f"The network's classes are {named}, but the labels are {labels}. To rename its "
                "classes, give each one a distinct name in `classes`."
            )
        return named
