"""What the models that start from someone else's weights have in common."""

from collections.abc import Sequence
from typing import Annotated, Any

import torch
from msgspec import Meta

from spiking.encoders.counts import CountEncoder
from spiking.errors import SpikingError
from spiking.models.base import History
from spiking.models.torch_classifier import TorchClassifier
from spiking.transforms.preprocessing import Preprocessing

Epochs = Annotated[int, Meta(ge=0)]


def on_top_of(encoder: CountEncoder | None, own: Preprocessing) -> Preprocessing:
    """A model's filters on top of those that its network was trained with."""
    return own if encoder is None else encoder.preprocessing.updated(**own.settings())


def adopt_weights(model: TorchClassifier, encoder: CountEncoder) -> History:
    """Give a model its network with no training."""
    model.encoder_, model.peak_drives_ = encoder, {}
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(model.seed)
        model.network_ = model.build_network().to(model.torch_device).eval()
    return []


def classes_by_output(
    model: Any, brought: Sequence[Any] | None, shape: tuple[int, ...]
) -> list[str]:
    """The class of each group of outputs, for a network that `brought` these classes."""
    labels, own = list(map(str, model.classes_)), list(map(str, brought or ()))
    named = own if model.classes is None else list(map(str, model.classes))
    if own and set(named) <= set(own):
        named = own
    if model.classes is None and not set(named) & set(labels):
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
