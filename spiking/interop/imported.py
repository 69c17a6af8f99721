"""A `Network` from elsewhere as a model: to predict with as it is, or to train further."""

import math
from collections.abc import Sequence
from dataclasses import astuple, dataclass, field, replace
from typing import Annotated, Any, get_args

import numpy as np
import torch
from numpy.typing import ArrayLike

from spiking.errors import SpikingError
from spiking.events import Clip, Events, Sensor
from spiking.interop.converting import checked
from spiking.models import model
from spiking.models.base import Labelled
from spiking.models.parameters import Range
from spiking.models.spiking_classifier import SpikingClassifier, Voting
from spiking.nn import Layer, Network, Surrogate
from spiking.nn.network import Dense, Flatten, NetworkBuilder, Part, Population

_LARGEST_COUNT = np.iinfo(np.int16).max
_PARTS = {kind.__name__: kind for kind in get_args(Part)}


@dataclass(kw_only=True, eq=False, repr=False)
class ImportedNetwork(SpikingClassifier):
    """The `source` network on OFF and ON counts, trained from its own weights on our kernels.

    With `epochs=0`, `fit` only takes the class names and the sensor. The network's outputs fall
    into equal, consecutive groups, one for each of `classes`: by default the labels in order, as
    numbers if they all are. Counts stop at `ceiling`.
    """

    source: Network | None = None
    classes: tuple[Any, ...] | None = None
    ceiling: Annotated[int, Range(1, _LARGEST_COUNT)] = _LARGEST_COUNT
    epochs: Annotated[int, Range(0)] | None = None
    # The network fixes these, so they are not parameters.
    steps: int = field(init=False, default=1)
    step_us: None = field(init=False, default=None)
    side: int = field(init=False, default=0)

    def notes(self) -> list[str]:
        return ["It began as an imported network, whose earlier training data is not known here."]

    def peak_drives(self) -> dict[str, float]:
        """A network that was not trained here has seen no clip, and so has none."""
        return super().peak_drives() if self.history_ else {}

    def _fit(self, training: Labelled, validation: Labelled | None) -> None:
        if self.epochs != 0:
            super()._fit(training, validation)
            return
        self.adapted_ = self._adapt(training.clips)
        self.network_ = self._build().to(self._device).eval()

    def _adapt(self, clips: Sequence[Clip]) -> dict[str, Any]:
        if self.source is None:
            raise SpikingError(
                "The 'network' model needs a network. In Python, give it one that from_snntorch, "
                "from_norse or from_nir made: spiking.model('network', source=network)."
            )
        self.sensor_, downsample = _pooling_for(self.source.input_shape, self.sensor_)
        self.steps = self.source.steps
        network = _with_outputs_in_order(self.source, self._output_places())
        if len(network.input_shape) == 1:
            builder = NetworkBuilder((2, *_pooled(self.sensor_, downsample)))
            for name, part in [("pixels", Flatten()), *network.layers.items()]:
                builder.add(name, part)
            network = builder.network(network.step_us, network.steps)
        self._start = network
        return {"step_us": network.step_us, "downsample": downsample, "ceiling": self.ceiling}

    def _output_places(self) -> list[int]:
        """For each of `classes_`, the place of its group among the source's outputs."""
        labels = [str(label) for label in self.classes_]
        if self.classes is None:
            given = sorted(labels, key=int) if all(map(str.isdecimal, labels)) else labels
        else:
            given = [str(label) for label in self.classes]
        if sorted(given) != sorted(labels):
            raise SpikingError(f"The network's classes are {given}, but the labels are {labels}.")
        return [given.index(label) for label in labels]

    def _layers(self) -> Layer:
        return self._start.to_module()

    def _build(self) -> torch.nn.Module:
        last = next(reversed(self._start.layers.values()))
        if isinstance(last, Population) and last.threshold is not None:
            return super()._build()
        # These outputs are logits already, and must not be scaled as firing rates are.
        return Voting(self._layers(), len(self.classes_), 1 / self.logit_scale)

    def _state(self) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        network, arrays, layers = self.network(), {}, []
        for place, (name, part) in enumerate(network.layers.items()):
            settings = {}
            for key, value in vars(part).items():
                if isinstance(value, np.ndarray):
                    arrays[f"{place}.{key}"] = value
                else:
                    settings[key] = astuple(value) if isinstance(value, Surrogate) else value
            layers.append({"name": name, "kind": type(part).__name__, "settings": settings})
        return arrays, {"input": self.adapted_, "steps": self.steps, "layers": layers}

    def _restore(self, arrays: dict[str, np.ndarray], facts: dict[str, Any]) -> None:
        self.adapted_, self.steps = facts["input"], facts["steps"]
        builder = NetworkBuilder((2, *self._input_size))
        for place, layer in enumerate(facts["layers"]):
            values = {k: tuple(v) if type(v) is list else v for k, v in layer["settings"].items()}
            if "surrogate" in values:
                values["surrogate"] = Surrogate(*values["surrogate"])
            values |= {k.split(".")[1]: v for k, v in arrays.items() if k.startswith(f"{place}.")}
            builder.add(layer["name"], _PARTS[layer["kind"]](**values))
        self.source = self._start = builder.network(self.adapted_["step_us"], self.steps)
        self.classes = tuple(self.classes_.tolist())
        self.network_ = self._build().to(self._device).eval()


def as_model(
    network: Network, classes: ArrayLike, size: tuple[int, int] | None = None, **parameters: Any
) -> ImportedNetwork:
    """The network as a model that is ready to predict, with `classes` in the order of its outputs.

    `size` is the sensor's `(width, height)`. It is needed for pooled or flat input.
    """
    shape, labels = checked(network).input_shape, np.ravel(classes).tolist()
    if size is None and len(shape) == 1:
        raise SpikingError("This network takes flat input, so give size=(width, height).")
    width, height = size or (shape[2], shape[1])
    imported: Any = model("network", source=network, classes=tuple(labels), epochs=0, **parameters)
    return imported.fit([Events([], [], [], [], width, height)] * len(labels), labels)


def _pooled(sensor: Sensor, downsample: int) -> tuple[int, int]:
    return math.ceil(sensor.height / downsample), math.ceil(sensor.width / downsample)


def _pooling_for(input_shape: tuple[int, ...], sensor: Sensor) -> tuple[Sensor, int]:
    """The sensor, and the side of the blocks of its pixels that make steps of `input_shape`."""
    if len(input_shape) == 3 and not sensor.declared:
        sensor = Sensor(
            max(sensor.width, input_shape[2]), max(sensor.height, input_shape[1]), False
        )
    for downsample in range(1, max(sensor[:2]) + 1):
        shape = 2, *_pooled(sensor, downsample)
        if input_shape in (shape, (math.prod(shape),)):
            return sensor, downsample
    raise SpikingError(
        f"The network takes steps of shape {input_shape}, which no pooling makes from the OFF and "
        f"ON counts of a {sensor} sensor. Use recordings of the size that it was built for."
    )


def _with_outputs_in_order(network: Network, places: list[int]) -> Network:
    """The network with its groups of outputs taken from `places`."""
    *_, shape = network.shapes().values()
    if len(shape) != 1 or shape[0] % len(places):
        raise SpikingError(
            f"The network gives steps of shape {shape}, but {len(places)} classes need a flat "
            "output with the same number of values for each."
        )
    if places == sorted(places):
        return network
    order = np.arange(shape[0]).reshape(len(places), -1)[places].ravel()
    layers = dict(network.layers)
    for name, part in reversed(network.layers.items()):
        if not isinstance(part, Dense | Population):
            break
        arrays = {k: v for k, v in vars(part).items() if isinstance(v, np.ndarray) and len(v) > 1}
        moved: dict[str, Any] = {key: values[order] for key, values in arrays.items()}
        layers[name] = replace(part, **moved)
        if isinstance(part, Dense):
            return replace(network, layers=layers)
    raise SpikingError("Only a network that ends in a dense layer can have its classes unsorted.")
