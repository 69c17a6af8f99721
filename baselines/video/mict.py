"""MiCT (Zhou et al. 2018): a 2-D ResNet-18 with 3-D convolutions beside it."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from baselines.video.layout import as_images, as_video, channels_last
from baselines.video.size import Size
from baselines.video.weights import imagenet_weights
from spiking.errors import import_optional

WEIGHTS = "timm/resnet18.tv_in1k"
_IMAGENET_MEAN, _IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_WIDTHS, _STRIDES = (64, 128, 256, 512), (1, 2, 2, 2)


def _resnet(widths: tuple[int, ...]) -> nn.Module:
    timm = import_optional("timm", "video")
    resnet: Any = timm.create_model(
        "resnet18", num_classes=0, channels=widths, zero_init_last=False
    )
    # timm's stem has 64 channels at any width, so the layers that meet it are made again.
    resnet.conv1 = nn.Conv2d(3, widths[0], 7, 2, 3, bias=False)
    resnet.bn1 = nn.BatchNorm2d(widths[0])
    resnet.layer1[0] = timm.models.resnet.BasicBlock(widths[0], widths[0])
    return resnet


def resnet_weights(source: str) -> dict[str, Tensor]:
    with torch.device("meta"):
        whole = _resnet(_WIDTHS)
    return imagenet_weights(source, whole, WEIGHTS)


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
    images = as_images(video[:, :, ::every]).contiguous(memory_format=torch.channels_last)
    for layer in layers:
        images = layer(images)
    return images.unflatten(0, (len(video), -1)).transpose(1, 2)


class MiCTNetwork(nn.Module):
    """MiCT-ResNet-18."""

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
        self.register_buffer("mean", torch.tensor(_IMAGENET_MEAN).view(3, 1, 1, 1))
        self.register_buffer("spread", torch.tensor(_IMAGENET_STD).view(3, 1, 1, 1))
        channels_last(self)

    def start_from(self, imagenet: dict[str, Tensor]) -> None:
        """A narrower network takes the first channels of each of the ResNet's layers."""
        for name, own in self.resnet.state_dict().items():
            shared = tuple(map(slice, map(min, imagenet[name].shape, own.shape)))
            own[shared] = imagenet[name][shared].to(own.device)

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
