"""A `Network` from elsewhere as a model: to predict with as it is, or to train further."""

import math
from collections.abc import Sequence
from dataclasses import astuple, replace
from typing import Annotated, Any, get_args

import numpy as np
from msgspec import Meta
from numpy.typing import ArrayLike

from spiking.analysis.motion import ClipStats
from spiking.analysis.profile import DataProfile
from spiking.encoders.counts import CountEncoder
from spiking.errors import SpikingError
from spiking.events import Clip, Sensor
from spiking.interop.converting import checked
from spiking.models import LabelledClips, model
from spiking.models.base import History
from spiking.models.file import State
from spiking.models.parameters import Ceiling, Fraction, NonNegative, Positive, Region
from spiking.models.readouts import Readout
from spiking.models.torch_classifier import TorchClassifier
from spiking.nn import Layer, Network, Surrogate
from spiking.nn.network import NetworkBuilder
from spiking.nn.parts import Dense, Flatten, Part, Population
from spiking.planning import Plan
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
    epochs: Annotated[int, Meta(ge=0)] | None = None
    logit_scale: Positive = 10.0
    tet: Fraction = 0.0
    rate_penalty: NonNegative = 0.0
    # The network was made for its own input.
    hot_pixels: bool | Sequence[Sequence[int]] | None = False
    trim: bool | None = False
    region: Region | None = "sensor"

    is_spiking = True

    def notes(self) -> list[str]:
        return ["It began as an imported network, whose earlier training data is not known here."]

    def make_plan(self, profile: DataProfile) -> None:
        if self.epochs != 0:
            super().make_plan(profile)

    def recover(self, training: LabelledClips) -> bool:
        return self.epochs != 0 and super().recover(training)

    def learn(self, training: LabelledClips, validation: LabelledClips | None) -> History:
        return self.adopt_source() if self.epochs == 0 else super().learn(training, validation)

    def adopt_source(self) -> History:
        """Take the source's weights with no training, given `classes_` and `preprocessing_`."""
        self.encoder_, self.peak_drives_ = self.make_encoder(None), {}
        self.network_ = self.build_network().to(self.torch_device).eval()
        return []

    def make_preprocessing(self, clips: Sequence[Clip]) -> Preprocessing:
        return self.for_source(super().make_preprocessing(clips))

    def for_source(self, own: Preprocessing) -> Preprocessing:
        """This model's filters on top of those that the source was trained with."""
        source, sensor = self._checked_source(), own.input_sensor
        if source.encoder is not None:
            return source.encoder.preprocessing.updated(**own.settings())
        if len(source.input_shape) == 3 and not sensor.declared and not own.settings():
            _, height, width = source.input_shape
            sensor = Sensor(max(sensor.width, width), max(sensor.height, height), False)
        return replace(own, input_sensor=sensor)

    def make_encoder(self, profile: DataProfile | None) -> CountEncoder:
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
        network = _with_outputs_in_order(self._checked_source(), *self._output_groups())
        builder = NetworkBuilder(self.encoder_.shape)
        if len(network.input_shape) == 1:
            builder.add("pixels", Flatten())
        for name, part in network.layers.items():
            builder.add(name, part)
        return builder.network(network.step_us, network.steps).to_module()

    def make_readout(self) -> Readout:
        *_, last = self._checked_source().layers.values()
        readout: Any = super().make_readout()
        fires = isinstance(last, Population) and last.threshold is not None
        # Other outputs are logits already, and must not be scaled as firing rates are.
        return readout if fires else replace(readout, logit_scale=1.0)

    def get_state(self) -> State:
        """The file holds the whole network, and not only its weights."""
        arrays, layers = {}, []
        for index, (name, part) in enumerate(self.network().layers.items()):
            settings = {}
            for key, value in vars(part).items():
                if isinstance(value, np.ndarray):
                    arrays[f"{index}.{key}"] = value
                else:
                    settings[key] = astuple(value) if isinstance(value, Surrogate) else value
            layers.append({"name": name, "kind": type(part).__name__, "settings": settings})
        return State(arrays, super().get_state().metadata | {"layers": layers})

    def set_state(self, state: State) -> None:
        encoder = CountEncoder(self.preprocessing_, **state.metadata["encoder"])
        builder = NetworkBuilder(encoder.shape)
        for index, layer in enumerate(state.metadata["layers"]):
            values = {k: tuple(v) if type(v) is list else v for k, v in layer["settings"].items()}
            if "surrogate" in values:
                values["surrogate"] = Surrogate(*values["surrogate"])
            for name, array in state.arrays.items():
                if name.startswith(f"{index}."):
                    values[name.removeprefix(f"{index}.")] = array
            builder.add(layer["name"], _PARTS[layer["kind"]](**values))
        self.classes = tuple(self.classes_.tolist())
        self.source = builder.network(encoder.step_us, encoder.steps, encoder, self.classes)
        self.adopt_source()
        self.peak_drives_ = state.metadata["peak_drives"]

    def _checked_source(self) -> Network:
        if self.source is None:
            raise SpikingError(
                "The 'network' model needs a network. In Python, give it one that from_snntorch, "
                "from_norse or from_nir made: spiking.model('network', source=network)."
            )
        return checked(self.source)

    def _output_groups(self) -> tuple[list[int], int]:
        """The index of each of `classes_` among the source's groups of outputs, and their count."""
        source, labels = self._checked_source(), list(map(str, self.classes_))
        own = list(map(str, source.classes or ()))
        named = own if self.classes is None else list(map(str, self.classes))
        if own and set(named) <= set(own):
            named = own
        if self.classes is None and not set(named) & set(labels):
            named = sorted(labels, key=int) if all(map(str.isdecimal, labels)) else labels
            *_, shape = source.shapes().values()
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
        return [named.index(label) for label in labels], len(named)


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


def _with_outputs_in_order(network: Network, groups: list[int], count: int) -> Network:
    """The network with only these of its `count` groups of outputs, in this order."""
    *_, shape = network.shapes().values()
    if len(shape) != 1 or shape[0] % count:
        raise SpikingError(
            f"The network gives steps of shape {shape}, but {count} classes need a flat "
            "output with the same number of values for each."
        )
    if groups == list(range(count)):
        return network
    order = np.arange(shape[0]).reshape(count, -1)[groups].ravel()
    layers = dict(network.layers)
    for name, part in reversed(network.layers.items()):
        if not isinstance(part, Dense | Population):
            break
        arrays = {k: v for k, v in vars(part).items() if isinstance(v, np.ndarray) and len(v) > 1}
        moved: dict[str, Any] = {key: values[order] for key, values in arrays.items()}
        layers[name] = replace(part, **moved)
        if isinstance(part, Dense):
            return replace(network, layers=layers)
    raise SpikingError("Only a network that ends in a dense layer can reorder or drop classes.")
