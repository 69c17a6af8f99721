"""Fine-tuning: a model that starts from a trained one, on other classes or another sensor."""

import math
from dataclasses import replace
from typing import Any

import torch

from spiking.encoders.counts import CountEncoder
from spiking.errors import SpikingError
from spiking.events import Sensor
from spiking.models.base import Classifier
from spiking.models.borrowing import ModelSource, is_fitted, opened, title_of
from spiking.models.parameters import check_parameters
from spiking.nn.compression import synapse_layers
from spiking.nn.transfer import copy_weights, head_of
from spiking.planning import Choice, Plan

# The planned settings that the weights depend on, each with the value that stands for none.
_KEPT = {"memory": 0, "compress": False, "dense": [], "pool": 1, "global_pool": False}
_KEPT |= {"channels": [], "sum_steps": False}
_KEPT |= dict.fromkeys(("strides", "voters", "decay", "logit_scale", "width", "frames", "side"))
# The parameters that describe one training, and not the model.
_NOT_KEPT = {"epochs", "patience", "teacher", "checkpoint", "freeze", "seed", "device", "classes"}
_REASON = "As in the pretrained model."


def fine_tune(source: ModelSource, **parameters: Any) -> Classifier:
    """Make a model whose `fit` starts from the weights of a trained torch model.

    The classes and the sensor may differ from the source's. The source is left as it is.

    Parameters
    ----------
    source : str, Path or Classifier
        A trained model or its file.
    **parameters
        Parameters to change, such as `epochs` or `freeze`.

    Returns
    -------
    Classifier
        An untrained model of the same kind, with `source` as its `pretrained`.

    Examples
    --------
    >>> spiking.fine_tune("snn.safetensors", freeze=2).fit(data.recordings, data.labels)
    """
    trained = pretrained_model(source)
    kept = {k: v for k, v in trained.get_params(deep=False).items() if k not in _NOT_KEPT}
    untrained = type(trained)(**kept | {"pretrained": source})
    check_parameters(untrained.set_params(**parameters))
    return untrained


def pretrained_model(source: ModelSource) -> Any:
    trained = opened(source)
    if not is_fitted(trained):
        raise SpikingError(f"{title_of(source)} is not trained. Give a model's file to start from.")
    if not hasattr(trained, "network_"):
        raise SpikingError(
            f"{title_of(source)} is no torch model, so it cannot be fine-tuned. Train it afresh."
        )
    return trained


def plan_as_pretrained(model: Any, source: Any) -> None:
    """Keep the layers and the time steps. What depends on the sensor is planned anew."""
    plan, encoder = model.plan_, source.encoder_
    plan["pretrained"] = Choice(title_of(model.pretrained), _head_note(model, source))
    if isinstance(encoder, CountEncoder):
        _plan_counts(plan, encoder, model.sensor_, bool(source.setting("memory")))
    for name, nothing in _KEPT.items():
        if hasattr(model, name) and (value := source.setting(name, nothing)) is not None:
            plan.choose(name, value, _REASON)
    group = len(head_of(source.network_).weight) // len(_head_classes(source))
    plan.choose("outputs", group * len(model.classes_), "The head has these for the classes.")


def with_pretrained_shape(encoder: Any, source: Any) -> Any:
    """`encoder`, pooled and padded to the input that the source's network takes."""
    if not isinstance(old := source.encoder_, CountEncoder):
        return encoder
    _, height, width = old.shape
    pooling = _pooling(old, encoder.preprocessing.sensor)
    return replace(encoder, downsample=pooling, pad_to=1, least_size=(width, height))


@torch.no_grad()
def start_from(source: Any, model: Any) -> None:
    """Give the model's new network the source's weights."""
    known = _head_classes(source)
    places = [known.index(name) if name in known else None for name in map(str, model.classes_)]
    copy_weights(source.network_, model.network_, places)
    if isinstance(source.encoder_, CountEncoder) and not model.setting("lif_encoder"):
        # Pooled pixels of another size gather other counts.
        old, new = (one.encoder_.levels(one.encoder_.ceiling) for one in (source, model))
        first: Any = synapse_layers(model.network_)[0]
        first.weight.mul_(float(old / new))


def _plan_counts(plan: Plan, old: CountEncoder, sensor: Sensor, has_memory: bool) -> None:
    plan.choose("steps", old.steps, _REASON)
    plan.choose("compress", old.compress, _REASON)
    if has_memory:
        plan.choose("step_us", old.step_us, _REASON)
    if sensor[:2] == old.preprocessing.sensor[:2]:
        plan.choose("ceiling", old.ceiling, _REASON)
    side = math.ceil(max(sensor[:2]) / _pooling(old, sensor))
    plan["side"] = Choice(side, "The picture then fits the pretrained network.")


def _pooling(old: CountEncoder, sensor: Sensor) -> int:
    _, height, width = old.shape
    if sensor[:2] == old.preprocessing.sensor[:2]:
        return old.downsample
    return math.ceil(max(sensor.width / width, sensor.height / height))


def _head_classes(source: Any) -> list[str]:
    return list(map(str, getattr(source, "output_classes_", source.classes_)))


def _head_note(model: Any, source: Any) -> str:
    new = set(map(str, model.classes_)) - set(_head_classes(source))
    return f"It knew {len(model.classes_) - len(new)} of these {len(model.classes_)} classes."
