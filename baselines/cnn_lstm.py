"""CNN-LSTM: a frozen ImageNet Inception V3 describes each frame, and an LSTM reads the sequence."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from hashlib import sha256
from threading import Lock
from typing import Annotated, Any

import numpy as np
import timm
import torch
from torch import Tensor, nn

from baselines.video import Size, VideoClassifier
from baselines.video.classifier import as_pictures, as_video, channels_last
from baselines.video.size import Footprint
from baselines.video.weights import RANDOM, imagenet_weights, weights_notes
from spiking.events import Clip
from spiking.models.base import Costs, Labelled
from spiking.models.clips import SizedClip
from spiking.models.parameters import Range
from spiking.nn.operations import counting
from spiking.training import Augmentation, Recipe
from spiking.training.loop import mixed_precision

_WEIGHTS = "timm/inception_v3.tv_in1k"
_FEATURES, _CELLS, _DENSE = 2048, 2048, 512
_PIXELS_AT_ONCE = {"cpu": 10 * 299**2, "cuda": 80 * 299**2}
_BACKBONE = "backbone."
# Clips are encoded on threads, but the backbone already uses every core, or the whole GPU.
_ONE_CLIP_AT_A_TIME = Lock()


def _empty_inception() -> nn.Module:
    """The layers, with no memory behind their weights."""
    with torch.device("meta"):
        return timm.create_model("inception_v3", num_classes=0, aux_logits=False)


class Head(nn.Module):
    """From `(batch, time, feature)` to logits."""

    def __init__(self, size: Size, classes: int) -> None:
        super().__init__()
        cells, dense = size.narrowed(_CELLS), size.narrowed(_DENSE)
        self.inputs = nn.Sequential(nn.BatchNorm1d(_FEATURES, affine=False), nn.Dropout(0.5))
        self.lstm = nn.LSTM(_FEATURES, cells, batch_first=True)
        self.output = nn.Sequential(
            nn.Linear(cells, dense), nn.ReLU(), nn.Dropout(0.5), nn.Linear(dense, classes)
        )

    def forward(self, batch: Tensor) -> Tensor:
        features = self.inputs(batch.flatten(0, 1)).view(batch.shape)
        logits: Tensor = self.output(self.lstm(features)[0][:, -1])
        return logits


@dataclass(kw_only=True, eq=False, repr=False)
class CNNLSTM(VideoClassifier):
    """An LSTM of 2048 cells on Inception V3's pooled features.

    `weights` is a hub name, a folder, a file or "random". The features are computed once and
    cached, so there is no augmentation. `width` narrows the LSTM and shrinks the frames.
    """

    weights: str = _WEIGHTS
    side: Annotated[int, Range(75, 1024)] | None = None

    name = "cnn-lstm"
    _paper_side = 299
    _smallest_usual_side = 75
    _full_width_rate = 2e-4

    def notes(self) -> list[str]:
        return super().notes() + weights_notes(self.weights)

    def _network(self, size: Size, classes: int) -> nn.Module:
        return Head(size, classes)

    def _footprint(self, size: Size) -> Footprint:
        shape = size.frames, _FEATURES
        return Footprint.of(lambda: Head(size, len(self.classes_)), shape)

    def _fit(self, training: Labelled, validation: Labelled | None) -> None:
        self._set_backbone(self._first_weights())
        super()._fit(training, validation)

    def _first_weights(self) -> dict[str, Tensor]:
        if self.weights != RANDOM:
            return imagenet_weights(self.weights, _empty_inception(), _WEIGHTS)
        weights = _empty_inception().state_dict()
        draws = torch.Generator().manual_seed(self.seed)
        for name, empty in weights.items():
            weights[name] = torch.full(
                empty.shape, name.endswith(("weight", "var")), dtype=empty.dtype
            )
            if empty.ndim > 1:
                nn.init.kaiming_uniform_(weights[name], nonlinearity="relu", generator=draws)
        return weights

    def _set_backbone(self, weights: dict[str, Tensor]) -> None:
        self.backbone_ = _empty_inception()
        self.backbone_.load_state_dict(weights, assign=True)
        channels_last(self.backbone_.requires_grad_(False).eval().to(self._device))

    def _adapt(self, clips: Sequence[Clip]) -> dict[str, Any]:
        # The cache of features is keyed by `adapted_`, and a folder's weights may be replaced.
        digest = sha256(str(self._device).encode())
        for tensor in self.backbone_.state_dict().values():
            digest.update(tensor.cpu().numpy().tobytes())
        return super()._adapt(clips) | {"backbone": digest.hexdigest()}

    def _network_input(self, frames: np.ndarray) -> np.ndarray:
        at_once = max(_PIXELS_AT_ONCE[self._device.type] // self.size_.side**2, 1)
        with _ONE_CLIP_AT_A_TIME:
            parts = torch.from_numpy(frames).split(at_once, 3)
            return np.concatenate([self._features(part) for part in parts])[None]

    def _features(self, sample: Tensor) -> np.ndarray:
        with torch.inference_mode(), mixed_precision(self._device):
            pictures = as_pictures(as_video(sample.to(self._device)))
            features: Tensor = self.backbone_(2 * pictures - 1)
        return features.float().cpu().numpy()

    def _recipe(self, sample_count: int, data_mark: bytes) -> Recipe:
        return replace(super()._recipe(sample_count, data_mark), augmentation=Augmentation())

    def _costs(self, clips: Sequence[SizedClip]) -> Costs:
        with counting(self.backbone_) as tally:
            head = super()._costs(clips)
        return Costs(
            head.parameters + sum(parameter.numel() for parameter in self.backbone_.parameters()),
            (head.accumulates or 0) + tally.accumulates / len(clips),
            (head.multiply_accumulates or 0) + tally.multiply_accumulates / len(clips),
        )

    def _state(self) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        arrays, facts = super()._state()
        backbone = self.backbone_.state_dict(prefix=_BACKBONE)
        return arrays | {name: tensor.cpu().numpy() for name, tensor in backbone.items()}, facts

    def _restore(self, arrays: dict[str, np.ndarray], facts: dict[str, Any]) -> None:
        frozen = {name for name in arrays if name.startswith(_BACKBONE)}
        self._set_backbone({n.removeprefix(_BACKBONE): torch.tensor(arrays[n]) for n in frozen})
        super()._restore({name: arrays[name] for name in arrays.keys() - frozen}, facts)
