"""C3D (Tran et al. 2015): 3x3x3 convolutions over space and time."""

from math import prod

from torch import Tensor, nn

from baselines.video.layout import as_video, channels_last
from baselines.video.size import Size

_STAGES = ((64,), (128,), (256, 256), (512, 512), (512, 512))
_DENSE = 4096


class C3DNetwork(nn.Module):
    """Eight 3-D convolutions, five poolings and three dense layers."""

    def __init__(self, size: Size, classes: int) -> None:
        super().__init__()
        # This only standardises the input, and has no weights.
        layers: list[nn.Module] = [nn.BatchNorm3d(3, affine=False)]
        channels, extent = 3, [size.frames, size.side, size.side]
        for index, stage in enumerate(_STAGES):
            for outputs in map(size.narrowed, stage):
                layers += [nn.Conv3d(channels, outputs, 3, padding=1), nn.ReLU(inplace=True)]
                channels = outputs
            if index == len(_STAGES) - 1:
                layers.append(nn.ZeroPad3d((1, 1, 1, 1, 0, 0)))
                extent = [extent[0], extent[1] + 2, extent[2] + 2]
            # A side that is already down to one, as in a short clip, is left as it is.
            pool = (min(extent[0], 2 if index else 1), min(extent[1], 2), min(extent[2], 2))
            layers.append(nn.MaxPool3d(pool))
            extent = [length // by for length, by in zip(extent, pool, strict=True)]
        layers.append(nn.Flatten())
        dense = size.narrowed(_DENSE)
        for inputs in (channels * prod(extent), dense):
            layers += [nn.Linear(inputs, dense), nn.ReLU(inplace=True), nn.Dropout(0.5)]
        # With no batch norm, torch's default initialisation would vanish over ten layers.
        for layer in layers:
            if isinstance(layer, nn.Conv3d | nn.Linear):
                nn.init.kaiming_uniform_(layer.weight, nonlinearity="relu")
                nn.init.zeros_(layer.bias)  # type: ignore[arg-type]
        self.layers = nn.Sequential(*layers, nn.Linear(dense, classes))
        channels_last(self)

    def forward(self, batch: Tensor) -> Tensor:
        logits: Tensor = self.layers(as_video(batch))
        return logits
