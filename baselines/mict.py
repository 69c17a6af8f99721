"""MiCT (Zhou et al. 2018): a 2-D ResNet-18 with 3-D convolutions beside it."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import timm
import torch
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor, nn
from torch.nn import functional

from baselines.video import Size, VideoClassifier
from baselines.video.classifier import as_pictures, as_video, channels_last
from baselines.video.weights import RANDOM, imagenet_weights, weights_notes
from spiking.models.base import Labelled

_WEIGHTS = "timm/resnet18.tv_in1k"
_WIDTHS, _STRIDES = (64, 128, 256, 512), (1, 2, 2, 2)


def _resnet(widths: tuple[int, ...]) -> nn.Module:
    resnet: Any = timm.create_model(
        "resnet18", num_classes=0, channels=widths, zero_init_last=False
    )
    # timm's stem has 64 channels at any width, so the layers that meet it are made again.
    resnet.conv1 = nn.Conv2d(3, widths[0], 7, 2, 3, bias=False)
    resnet.bn1 = nn.BatchNorm2d(widths[0])
    resnet.layer1[0] = timm.models.resnet.BasicBlock(widths[0], widths[0])
    return resnet


class Tube(nn.Sequential):
    """A 3-D convolution that looks ahead in time, with zero frames after the clip's end."""

    def __init__(
        self, inputs: int, outputs: int, kernel: int, stride: tuple[int, int, int]
    ) -> None:
        padding = 0, kernel // 2, kernel // 2
        convolution = nn.Conv3d(inputs, outputs, kernel, stride, padding, bias=False)
        super().__init__(convolution, nn.BatchNorm3d(outputs), nn.ReLU(inplace=True))
        self.look_ahead = kernel - 1

    def forward(self, video: Tensor) -> Tensor:
        output: Tensor = super().forward(functional.pad(video, (0, 0, 0, 0, 0, self.look_ahead)))
        return output


def _each_frame(layers: list[nn.Module], video: Tensor, every: int = 1) -> Tensor:
    pictures = as_pictures(video[:, :, ::every]).contiguous(memory_format=torch.channels_last)
    for layer in layers:
        pictures = layer(pictures)
    return pictures.unflatten(0, (len(video), -1)).transpose(1, 2)


class MiCTNetwork(nn.Module):
    def __init__(self, size: Size, classes: int) -> None:
        super().__init__()
        widths = tuple(map(size.narrowed, _WIDTHS))
        self.resnet = _resnet(widths)
        self.stem = Tube(3, widths[0], 7, (1, 2, 2))
        self.pool = nn.MaxPool3d(3, 2, 1)
        self.tubes = nn.ModuleList(
            Tube(inputs, outputs, 3, (stride, stride, stride))
            for inputs, outputs, stride in zip((widths[0], *widths), widths, _STRIDES, strict=False)
        )
        self.dropout = nn.Dropout3d(0.5)
        self.output = nn.Linear(widths[-1], classes)
        self.mean: Tensor
        self.spread: Tensor
        self.register_buffer("mean", torch.tensor(IMAGENET_DEFAULT_MEAN).view(3, 1, 1, 1))
        self.register_buffer("spread", torch.tensor(IMAGENET_DEFAULT_STD).view(3, 1, 1, 1))
        channels_last(self)

    def forward(self, batch: Tensor) -> Tensor:
        x = (as_video(batch) - self.mean) / self.spread
        *stem, first, second, third, fourth, _, _ = self.resnet.children()
        x = self.pool(self.stem(x)) + _each_frame(stem, x, 2)
        for tube, stage, stride in zip(
            self.tubes, (first, second, third, fourth), _STRIDES, strict=True
        ):
            entering, leaving = stage.children()
            x = _each_frame([leaving], tube(x) + _each_frame([entering], x, stride))
        # The mean of each step's logits is the logits of the mean.
        logits: Tensor = self.output(self.dropout(x).mean((2, 3, 4)))
        return logits


@dataclass(kw_only=True, eq=False, repr=False)
class MiCT(VideoClassifier):
    """MiCT-ResNet-18. `weights` is the ResNet's start: a hub name, a folder, a file or "random".

    A narrower network starts from the first channels of each ImageNet layer.
    """

    weights: str = _WEIGHTS

    name = "mict"
    _full_width_rate = 5e-4

    def notes(self) -> list[str]:
        is_part = self.width != 1 and self.weights != RANDOM
        part = ["Its ResNet started from the first channels of each ImageNet layer."]
        return super().notes() + weights_notes(self.weights) + part * is_part

    def _network(self, size: Size, classes: int) -> nn.Module:
        return MiCTNetwork(size, classes)

    def _fit(self, training: Labelled, validation: Labelled | None) -> None:
        # Fetched first, so that a failed download does not come after hours of encoding.
        with torch.device("meta"):
            whole = _resnet(_WIDTHS)
        is_random = self.weights == RANDOM
        self._imagenet = {} if is_random else imagenet_weights(self.weights, whole, _WEIGHTS)
        super()._fit(training, validation)

    def _while_training(self, batch: Tensor) -> AbstractContextManager[None]:
        own = self.network_.get_submodule("resnet").state_dict()
        while self._imagenet:
            name, tensor = self._imagenet.popitem()
            shared = tuple(map(slice, map(min, tensor.shape, own[name].shape)))
            own[name][shared] = tensor[shared].to(batch.device)
        return super()._while_training(batch)
