"""Fitted models as ONNX files, for whole windows or for one step at a time."""

import json
import logging
import warnings
from copy import deepcopy
from typing import Any

import msgspec
import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_flatten, tree_unflatten

from spiking.encoders.counts import CountEncoder
from spiking.errors import SpikingError, import_optional
from spiking.models import Classifier
from spiking.models.estimator import check_is_fitted
from spiking.models.readouts import SpikeReadout
from spiking.nn import plain_torch
from spiking.utils.hashing import to_json

INPUT, OUTPUT = "counts", "scores"
_OPSET, _EXAMPLES = 18, 2


class _FloatLimits(TorchFunctionMode):
    """torch's exporter refuses a `clamp` with one whole limit beside one that is not."""

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function in (torch.clamp, Tensor.clamp):
            args = [float(one) if type(one) is int else one for one in args]
        return function(*args, **kwargs or {})


class _SpikingStep(nn.Module):
    """From one step and the state to the scores so far and the next state.

    The state is the scores, and then each tensor of the layers' state.
    """

    def __init__(self, network: nn.Module, readout: SpikeReadout, encoder: CountEncoder) -> None:
        super().__init__()
        self.network, self.readout, self.steps = network, readout, encoder.steps
        state = network(torch.zeros(_EXAMPLES, 1, *encoder.shape))[1]
        leaves, self._structure = tree_flatten(state)
        self._is_carried = [isinstance(one, Tensor) and one.ndim > 1 for one in leaves]
        self.shapes = [(readout.classes,), *(one.shape[1:] for one in self._carried(state))]

    def forward(self, counts: Tensor, scores: Tensor, *carried: Tensor) -> tuple[Tensor, ...]:
        given = iter(carried)
        leaves = [next(given) if is_carried else None for is_carried in self._is_carried]
        with _FloatLimits():
            output, state = self.network(counts[:, None], tree_unflatten(leaves, self._structure))
        scores = scores + output[:, 0].unflatten(1, (self.readout.classes, -1)).sum(2)
        return scores, scores.clone(), *self._carried(state)

    def _carried(self, state: Any) -> list[Tensor]:
        pairs = zip(tree_flatten(state)[0], self._is_carried, strict=True)
        return [one for one, is_carried in pairs if is_carried]


class _FrameWindow(nn.Module):
    """A window's probabilities, times the share of it up to its last event."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, counts: Tensor) -> Tensor:
        steps = counts.shape[1]
        reach = (counts.flatten(2).amax(2) > 0) * torch.arange(1, steps + 1)
        logits = self.network(counts.permute(0, 3, 4, 1, 2))
        return logits.softmax(1) * reach.amax(1, keepdim=True) / steps


class _FrameStep(nn.Module):
    """The state is the latest window of steps."""

    def __init__(self, network: nn.Module, encoder: CountEncoder) -> None:
        super().__init__()
        self.window, self.shapes = _FrameWindow(network), [(encoder.steps, *encoder.shape)]

    def forward(self, counts: Tensor, window: Tensor) -> tuple[Tensor, Tensor]:
        window = torch.cat([window[:, 1:], counts[:, None]], 1)
        return self.window(window), window


def to_onnx(model: Classifier, *, step: bool = False) -> Any:
    """A fitted spiking network or frame CNN as an `onnx.ModelProto`.

    Its input `counts` is `model.inputs(clip)` as float32. Add up the rows of its output `scores`,
    and the largest is the clip's class. The metadata holds `classes` and `encoder` as JSON.

    Parameters
    ----------
    model : Classifier
    step : bool
        Whether `counts` is instead one step, `(batch, channel, height, width)`. Each further input
        `state_N` starts as zeros, and then takes the last call's output `next_state_N`.
    """
    onnx = import_optional("onnx", "onnx")
    import_optional("onnxscript", "onnx")
    check_is_fitted(model)
    fitted: Any = model
    if not isinstance(encoder := getattr(model, "encoder_", None), CountEncoder):
        raise SpikingError(
            f"A {type(model).__name__} model cannot be written as ONNX. Networks on event counts "
            "can, such as snn and cnn."
        )
    network, readout = deepcopy(fitted.network_).cpu().eval(), fitted.make_readout()
    window_shape = encoder.steps, *encoder.shape
    with torch.no_grad(), plain_torch():
        if isinstance(readout, SpikeReadout):
            proto = _exported(module := _SpikingStep(network, readout, encoder), encoder.shape)
            proto = proto if step else _scanned(onnx, proto, window_shape, module.shapes)
        elif step:
            proto = _exported(_FrameStep(network, encoder), encoder.shape)
        else:
            proto = _exported(_FrameWindow(network), window_shape)
    settings = msgspec.json.encode(encoder, enc_hook=to_json).decode()
    metadata = {"classes": json.dumps(model.classes_.tolist()), "encoder": settings}
    onnx.helper.set_model_props(proto, metadata)
    return proto


def _exported(module: nn.Module, input_shape: tuple[int, ...]) -> Any:
    shapes = [input_shape, *getattr(module, "shapes", ())]
    states = [f"state_{number}" for number in range(len(shapes) - 1)]
    examples = tuple(torch.zeros(_EXAMPLES, *shape) for shape in shapes)
    batch, sizes = torch.export.Dim("batch"), torch.export.ShapesCollection()
    for example in examples:
        sizes[example] = {0: batch}
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            program: Any = torch.onnx.export(
                module.eval(),
                examples,
                input_names=[INPUT, *states],
                output_names=[OUTPUT, *(f"next_{name}" for name in states)],
                dynamic_shapes=sizes.dynamic_shapes(module, examples),
                opset_version=_OPSET,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).splitlines()[0]
        raise SpikingError(f"torch cannot write this network as ONNX: {cause}") from error
    proto = program.model_proto
    if not proto.graph.input[0].type.tensor_type.shape.dim[0].dim_param:
        raise SpikingError("This network fixes its batch size. In it, write len(x) as x.shape[0].")
    for node in proto.graph.node:  # they hold stack traces, with the paths of this computer
        del node.metadata_props[:]
    return proto


def _scanned(onnx: Any, step: Any, window_shape: tuple[int, ...], shapes: list[Any]) -> Any:
    """The model that runs `step` along the time axis, from rest."""
    make, body = onnx.helper, step.graph
    # A Scan's body takes the state first, and gives only the state.
    body.input.append(body.input.pop(0))
    del body.output[0]
    for node in body.node:
        node.input[:] = ["step_counts" if name == INPUT else name for name in node.input]
        for names in node.input, node.output:
            names[:] = ["step_scores" if name == OUTPUT else name for name in names]
    body.input[-1].name = "step_counts"
    nodes, starts, sizes = [make.make_node("Shape", [INPUT], ["windows"], end=1)], [], []
    for number, shape in enumerate(shapes):
        starts.append(start := f"rest_{number}")
        sizes.append(onnx.numpy_helper.from_array(np.array(shape, np.int64), f"{start}_size"))
        nodes.append(
            make.make_node("Concat", ["windows", sizes[-1].name], [f"{start}_all"], axis=0)
        )
        nodes.append(make.make_node("ConstantOfShape", [f"{start}_all"], [start]))
    ends = [OUTPUT, *(f"last_{number}" for number in range(1, len(shapes)))]
    scan = {"body": body, "num_scan_inputs": 1, "scan_input_axes": [1]}
    nodes.append(make.make_node("Scan", [*starts, INPUT], ends, **scan))
    counts, scores = (
        make.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["window", *shape])
        for name, shape in ((INPUT, window_shape), (OUTPUT, shapes[0]))
    )
    graph = make.make_graph(nodes, "windows", [counts], [scores], sizes)
    return make.make_model(graph, opset_imports=step.opset_import, ir_version=step.ir_version)
