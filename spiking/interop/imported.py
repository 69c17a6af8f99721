"""A `Network` from elsewhere as a model: to predict with as it is, or to train further."""

import math
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import astuple, replace
from typing import Any, get_args

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from spiking.analysis.motion import ClipStats
from spiking.analysis.profile import DataProfile
from spiking.encoders.counts import CountEncoder
from spiking.errors import SpikingError
from spiking.events import Clip, Sensor
from spiking.interop.converting import checked
from spiking.interop.outputs import with_outputs_in_order
from spiking.interop.pretrained import (
    Epochs,
    adopt_weights,
    classes_by_output,
    on_top_of,
)
from spiking.models import LabelledClips, model
from spiking.models.base import History
from spiking.models.file import State
from spiking.models.parameters import Ceiling, Fraction, NonNegative, Positive, Region
from spiking.models.readouts import Readout
from spiking.models.torch_classifier import TorchClassifier
from spiking.nn import Layer, Network, Surrogate
from spiking.nn.conversion import leaves
from spiking.nn.network import NetworkBuilder
from spiking.nn.operations import fires
from spiking.nn.parts import Flatten, Part
from spiking.nn.stored import Definition
from spiking.nn.transfer import resize_head
from spiking.planning import Plan, plan_counts
from spiking.transforms.preprocessing import Preprocessing

_PARTS = {kind.__name__: kind for kind in get_args(Part)}


class ImportedNetwork(TorchClassifier):
    """A `Network` on OFF and ON counts, trained further from its own weights on our kernels.

    The network's own encoder is used if it has one. It also takes the parameters of
    `TorchClassifier`, and with `epochs=0` it is left as it is.

    Parameters
    ----------
    source : Network
    classes : tuple, optional
        The classes in the order of the outputs, which fall into equal, consecutive groups. By
        default they are the source's own or, with one output for each label, the sorted labels
        (in numeric order if all are numbers). The outputs of classes with no clips are dropped.
    ceiling : int, optional
        The largest count. By default it is the encoder's, or else there is none.
    logit_scale, tet, rate_penalty : float
        See `spiking.models.readouts.SpikeReadout`.
    """

    source: Network | None = None
    classes: tuple[Any, ...] | None = None
    ceiling: Ceiling | None = None
    epochs: Epochs | None = None
    logit_scale: Positive = 10.0
    tet: Fraction = 0.0
    rate_penalty: NonNegative = 0.0
    # The network was made for its own input.
    hot_pixels: bool | Sequence[Sequence[int]] | None = False
    trim: bool | None = False
    region: Region | None = "sensor"

    is_spiking = True

    def notes(self) -> list[str]:
        origin = "It began as an imported network, whose earlier training data is not known here."
        return [origin, *super().notes()]

    def make_plan(self, profile: DataProfile) -> None:
        if self.epochs != 0:
            super().make_plan(profile)

    def learn(self, training: LabelledClips, validation: LabelledClips | None) -> History:
        if self.epochs == 0:
            return self.adopt_source()
        return super().learn(training, validation)

    def adopt_source(self) -> History:
        """Take the source's weights as they are, and the range of its readout."""
        history = adopt_weights(self, self.make_encoder(None))
        if peak := self._checked_source().readout_peak:
            *_, (name, _) = leaves(self.network_)
            self.peak_drives_[name] = peak
        return history

    def make_preprocessing(self, clips: Sequence[Clip]) -> Preprocessing:
        own = super().make_preprocessing(clips)
        return self.for_source(own) if self.pretrained is None else own

    def for_source(self, own: Preprocessing) -> Preprocessing:
        """This model's filters, for the sensor and on top of the filters that the source had."""
        source, sensor = self._checked_source(), own.input_sensor
        if len(source.input_shape) == 3 and not sensor.declared and not own.settings():
            _, height, width = source.input_shape
            sensor = Sensor(max(sensor.width, width), max(sensor.height, height), False)
        return on_top_of(source.encoder, replace(own, input_sensor=sensor))

    def make_encoder(self, profile: DataProfile | None) -> CountEncoder:
        if profile is not None and self.pretrained is not None:
            self.plan_.choose("step_us", self.pretrained_.encoder_.step_us, "As in the network.")
            return plan_counts(self.plan_, profile)
        source = self._checked_source()
        timing: Any = {"step_us": source.step_us, "steps": source.steps}
        encoder = source.encoder or CountEncoder(self.preprocessing_, **timing)
        ceiling = self.ceiling or encoder.ceiling
        encoder = replace(encoder, preprocessing=self.preprocessing_, ceiling=ceiling, **timing)
        for downsample in (encoder.downsample, *range(1, max(self.sensor_[:2]) + 1)):
            pooled = replace(encoder, downsample=downsample)
            if source.input_shape in (pooled.shape, (math.prod(pooled.shape),)):
                return pooled
        raise SpikingError(
            f"The network takes steps of shape {source.input_shape}, which no pooling makes from "
            f"the OFF and ON counts of a {self.sensor_} sensor. Use recordings of the size that it "
            "was built for."
        )

    def build_network(self) -> Layer:
        if hasattr(self, "pretrained_"):
            copied: Layer = deepcopy(self.pretrained_.network_)
            resize_head(copied, self.plan_.value("outputs"))
            return copied
        source = self._checked_source()
        *_, shape = source.shapes().values()
        named = classes_by_output(self, source.classes, shape)
        groups = [named.index(str(label)) for label in self.classes_]
        network = with_outputs_in_order(source, groups, len(named))
        builder = NetworkBuilder(self.encoder_.shape)
        if len(network.input_shape) == 1:
            builder.add("pixels", Flatten())
        builder.add_network(network)
        return builder.network(network.step_us, network.steps).to_module()

    def make_readout(self) -> Readout:
        *_, (_, last) = leaves(self.network_)
        readout: Any = super().make_readout()
        # Other outputs are logits already, and must not be scaled as firing rates are.
        return readout if fires(last) else replace(readout, logit_scale=1.0)

    def get_state(self) -> State:
        """The file holds the whole network, and not only its weights."""
        arrays, layers, network = {}, [], self.network()
        for index, (name, part) in enumerate(network.layers.items()):
            settings = {}
            for key, value in vars(part).items():
                if isinstance(value, np.ndarray):
                    arrays[f"{index}.{key}"] = value
                elif isinstance(value, Definition):
                    settings[key] = msgspec.to_builtins(value)
                else:
                    settings[key] = astuple(value) if isinstance(value, Surrogate) else value
            layers.append({"name": name, "kind": type(part).__name__, "settings": settings})
        graph = {"layers": layers, "sources": network.sources}
        return State(arrays, super().get_state().metadata | graph)

    def set_state(self, state: State) -> None:
        encoder = self.stored_encoder(state)
        layers = {}
        for index, layer in enumerate(state.metadata["layers"]):
            values = {k: tuple(v) if type(v) is list else v for k, v in layer["settings"].items()}
            if "surrogate" in values:
                values["surrogate"] = Surrogate(*values["surrogate"])
            if "definition" in values:
                values["definition"] = msgspec.convert(values["definition"], Definition)
            for name, array in state.arrays.items():
                if name.startswith(f"{index}."):
                    values[name.removeprefix(f"{index}.")] = array
            layers[layer["name"]] = _PARTS[layer["kind"]](**values)
        self.classes = tuple(self.classes_.tolist())
        sources = {name: tuple(own) for name, own in state.metadata.get("sources", {}).items()}
        timing = encoder.step_us, encoder.steps
        self.source = Network(layers, encoder.shape, *timing, encoder, self.classes, sources)
        self.adopt_source()
        self.peak_drives_ = state.metadata["peak_drives"]

    def _checked_source(self) -> Network:
        if self.source is None:
            raise SpikingError(
                "The 'network' model needs a network. In Python, give it one that an importer "
                "such as from_nir made: spiking.model('network', source=network)."
            )
        return checked(self.source)


def as_model(
    network: Network, classes: ArrayLike, size: tuple[int, int] | None = None, **parameters: Any
) -> ImportedNetwork:
    """A network as a model that is ready to predict, stream, save or deploy.

    Parameters
    ----------
    network : Network
    classes : array-like
        The labels, in the order of the network's outputs. If the network has its own `classes`,
        these may be a selection of them.
    size : (width, height), optional
        The sensor's size. It is needed for pooled or flat input, unless the network has an encoder.
    **parameters
        Further parameters of the "network" model, such as `ceiling`.

    Examples
    --------
    >>> as_model(from_nir("snn.nir"), classes=list("0123456789")).predict([events])
    """
    shape, labels = checked(network).input_shape, np.ravel(classes).tolist()
    if size is None and len(shape) == 1 and network.encoder is None:
        raise SpikingError("This network takes flat input, so give size=(width, height).")
    ready: Any = model("network", source=network, classes=tuple(labels), epochs=0, **parameters)
    width, height = size or shape[:0:-1] or (1, 1)
    unfiltered = Preprocessing(Sensor(width, height))
    ready.preprocessing_ = ready.for_source(unfiltered.updated(**ready.filter_settings()))
    ready.classes_, ready.clip_stats_ = np.unique(labels), ClipStats()
    ready.plan_, ready.failure_ = Plan(), None
    ready.history_ = ready.adopt_source()
    return ready
