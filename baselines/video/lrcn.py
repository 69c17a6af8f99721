"""LRCN (Donahue et al. 2015): a CNN on each frame and an LSTM over them, trained together."""

from torch import Tensor, nn

from baselines.video.layout import as_images, as_video, channels_last
from baselines.video.size import Size

_STEM, _BLOCKS, _CELLS = 32, (64, 128, 256, 512), 256


def _convolution(inputs: int, outputs: int, kernel: int, stride: int, pad: int) -> list[nn.Module]:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, pad)
    return [convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)]


class LRCNNetwork(nn.Module):
    """Ten VGG-like convolutions shared by all frames, and an LSTM of 256 cells."""

    def __init__(self, size: Size, classes: int) -> None:
        super().__init__()
        channels = size.narrowed(_STEM)
        layers = _convolution(3, channels, 7, 2, 3) + _convolution(channels, channels, 3, 1, 0)
        layers.append(nn.MaxPool2d(2))
        side = ((size.side + 1) // 2 - 2) // 2
        for outputs in map(size.narrowed, _BLOCKS):
            layers += _convolution(channels, outputs, 3, 1, 1)
            layers += _convolution(outputs, outputs, 3, 1, 1)
            layers.append(nn.MaxPool2d(min(side, 2)))
            channels, side = outputs, max(side // 2, 1)
        self.visual = nn.Sequential(*layers, nn.Flatten(), nn.Dropout(0.5))
        self.lstm = nn.LSTM(channels * side * side, size.narrowed(_CELLS), batch_first=True)
        self.output = nn.Linear(self.lstm.hidden_size, classes)
        channels_last(self)

    def forward(self, batch: Tensor) -> Tensor:
        features = self.visual(as_images(as_video(batch))).unflatten(0, (len(batch), -1))
        logits: Tensor = self.output(self.lstm(features)[0][:, -1])
        return logits
