"""Quantising a model for Speck, evaluating it, and writing the deployment folder."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from hw.common.answers import accuracy_summary, class_indices, targets_of
from hw.common.folder import check_folder, write_folder
from hw.common.held_out import train_and_test, without_training_clips
from hw.speck import fit
from hw.speck.lowering import ADVICE, Block, as_network, lower
from hw.speck.report import page
from spiking.data import Dataset
from spiking.encoders.counts import MAX_COUNT, CountEncoder
from spiking.errors import SpikingError, import_optional
from spiking.interop import as_model, write_nir
from spiking.models import Classifier
from spiking.nn.network import Network
from spiking.utils.files import PathLike

FORMAT_VERSION = 1
NETWORK = "network.nir"


class Deployment(NamedTuple):
    """The result of `deploy`: the network in the chip's integers, and what deploy.json holds."""

    network: Network
    summary: dict[str, Any]


def deploy(model: Classifier, data: Dataset, *, out: PathLike | None = None) -> Deployment:
    """Quantise a model for Speck, check that it fits, and evaluate it one step at a time.

    Parameters
    ----------
    model : Classifier
        A fitted network of `IAF` neurons, such as `snn-speck`. One that does not fit is refused.
    data : Dataset
        The test data, or data with its own split. Clips that the model learned are left out.
    out : path, optional
        The folder for network.nir, deploy.json and report.html.

    Returns
    -------
    Deployment
    """
    if not (model.is_spiking and hasattr(model, "network")):
        raise SpikingError(f"A {type(model).__name__} model cannot run on Speck. {ADVICE}")
    blocks = lower(network := model.network())
    if found := list(fit.problems(blocks)):
        raise SpikingError(" ".join(["The network does not fit Speck.", *found, ADVICE]))
    if out is not None:
        import_optional("nir", "nir")
        check_folder(Path(out), "speck", [NETWORK])
    test, overlap = without_training_clips(train_and_test(data, None)[1], model, None)
    targets_of(model, test)  # an unknown class is refused before the slow work
    quantised = as_network(blocks, network)
    on_chip = as_model(quantised, model.classes_.tolist())
    answers = class_indices(model, on_chip.predict(test.recordings))
    summary = {
        "format_version": FORMAT_VERSION,
        "target": "speck",
        **accuracy_summary(model, test, overlap, answers),
        "host_stages": list(_host_stages(network.encoder, blocks[-1], len(model.classes_))),
        "input_shape": list(network.input_shape),
        "steps": network.steps,
        "layers": list(map(_layer_row, blocks, fit.placed(blocks))),
    }
    if out is not None:
        write_folder(
            Path(out), summary, page(summary), lambda to: write_nir(to / NETWORK, quantised)
        )
    return Deployment(quantised, summary)


def _layer_row(block: Block, usage: fit.Usage) -> dict[str, Any]:
    own = {"name": block.name, "shape": list(block.shape), "threshold": block.threshold}
    return own | {"pool": block.pool, **usage._asdict()}


def _host_stages(encoder: CountEncoder, last: Block, classes: int) -> Iterator[str]:
    """What the model does to events, or to its outputs, that the chip cannot."""
    stages, side = encoder.preprocessing, encoder.downsample
    for name, value in stages.settings().items():
        yield f"the filter {name}={value}"
    if stages.follow:
        yield "following the activity"
    if max(stages.input_sensor[:2]) > fit.SENSOR_SIDE or side not in fit.SENSOR_POOLING:
        yield f"pooling the {stages.input_sensor} sensor in blocks of {side}×{side} pixels"
    if encoder.compress or encoder.lif or encoder.ceiling < MAX_COUNT:
        yield f"encoding the events of each step of {encoder.step_us:,} µs as the model does"
    if last.shape != (classes, 1, 1) or classes > fit.READOUT_CLASSES:
        yield "counting each class's output spikes"
    yield f"resetting the neurons every {encoder.steps * encoder.step_us:,} µs"
