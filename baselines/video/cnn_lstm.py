"""CNN-LSTM: a frozen ImageNet Inception V3 describes each frame, and an LSTM reads the sequence."""

from hashlib import sha256
from threading import Lock

import numpy as np
import torch
from torch import Tensor, nn

from baselines.video.layout import as_images, as_video, channels_last
from baselines.video.size import Size
from baselines.video.weights import RANDOM, imagenet_weights
from spiking.errors import import_optional
from spiking.training.loop import mixed_precision

WEIGHTS = "timm/inception_v3.tv_in1k"
FEATURES, _CELLS, _DENSE = 2048, 2048, 512
_PIXELS_AT_ONCE = {"cpu": 10 * 299**2, "cuda": 80 * 299**2}
# Clips are encoded on threads, but the backbone already uses every core, or the whole GPU.
_ONE_CLIP_AT_A_TIME = Lock()


def _empty_inception() -> nn.Module:
    """The layers, with no memory behind their weights."""
    with torch.device("meta"):
        return import_optional("timm", "video").create_model(
            "inception_v3", num_classes=0, aux_logits=False
        )


class LSTMHead(nn.Module):
    """From `(batch, time, feature)` to logits."""

    def __init__(self, size: Size, classes: int) -> None:
        super().__init__()
        cells, dense = size.narrowed(_CELLS), size.narrowed(_DENSE)
        self.inputs = nn.Sequential(nn.BatchNorm1d(FEATURES, affine=False), nn.Dropout(0.5))
        self.lstm = nn.LSTM(FEATURES, cells, batch_first=True)
        self.output = nn.Sequential(
            nn.Linear(cells, dense), nn.ReLU(), nn.Dropout(0.5), nn.Linear(dense, classes)
        )

    def forward(self, batch: Tensor) -> Tensor:
        features = self.inputs(batch.flatten(0, 1)).view(batch.shape)
        logits: Tensor = self.output(self.lstm(features)[0][:, -1])
        return logits


def inception_weights(source: str, seed: int) -> dict[str, Tensor]:
    if source != RANDOM:
        return imagenet_weights(source, _empty_inception(), WEIGHTS)
    weights, generator = _empty_inception().state_dict(), torch.Generator().manual_seed(seed)
    for name, empty in weights.items():
        weights[name] = torch.full(empty.shape, name.endswith(("weight", "var")), dtype=empty.dtype)
        if empty.ndim > 1:
            nn.init.kaiming_uniform_(weights[name], nonlinearity="relu", generator=generator)
    return weights


class Backbone:
    """A frozen Inception V3, from `(1, height, width, time, channel)` bytes to pooled features."""

    def __init__(self, weights: dict[str, Tensor], device: torch.device) -> None:
        self.module, self._device = _empty_inception(), device
        self.module.load_state_dict(weights, assign=True)
        channels_last(self.module.requires_grad_(False).eval().to(device))

    def __call__(self, frames: np.ndarray) -> np.ndarray:
        at_once = max(_PIXELS_AT_ONCE[self._device.type] // frames.shape[1] ** 2, 1)
        with _ONE_CLIP_AT_A_TIME, torch.inference_mode(), mixed_precision(self._device):
            parts = torch.from_numpy(frames).to(self._device).split(at_once, 3)
            features = [self.module(2 * as_images(as_video(part)) - 1) for part in parts]
        return torch.cat(features).float().cpu().numpy()[None]

    def digest(self) -> str:
        """For the cache of features: a folder's weights may be replaced."""
        digest = sha256(self._device.type.encode())
        for tensor in self.module.state_dict().values():
            digest.update(tensor.cpu().numpy().tobytes())
        return digest.hexdigest()
