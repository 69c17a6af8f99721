"""A classifier on a fixed number of square frames, as in NeuroIV (Chen et al. 2022)."""

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from time import perf_counter
from typing import Annotated, Literal, NamedTuple

import torch
from msgspec import Meta
from torch import Tensor, nn

from baselines.video import cnn_lstm, mict
from baselines.video.c3d import C3DNetwork
from baselines.video.frames import FrameEncoder, Modality, recording_with
from baselines.video.lrcn import LRCNNetwork
from baselines.video.size import Footprint, Size, check_memory
from baselines.video.weights import RANDOM
from spiking.analysis.profile import DataProfile
from spiking.encoders.counts import Windows
from spiking.encoders.windows import window_count
from spiking.errors import SpikingError
from spiking.events import Clip
from spiking.models.base import Costs, History
from spiking.models.file import State
from spiking.models.labelled import LabelledClips
from spiking.models.parameters import Count, Positive, Steps
from spiking.models.torch_classifier import TorchClassifier
from spiking.nn.operations import counting
from spiking.training import Augmentation, Recipe
from spiking.training.loop import mixed_precision
from spiking.utils.progress import console

PAPER_FRAMES = (40, 200)
_CPU_WIDTH = 0.125
_CALIBRATION_CLIPS = 12
_MAX_DEFAULT_RATE = 4e-3
_BACKBONE = "backbone."

ArchitectureName = Literal["cnn-lstm", "lrcn", "c3d", "mict"]
Width = Annotated[float, Meta(gt=0, le=8)]


class Architecture(NamedTuple):
    """A network, its learning rate at width 1, and the sides of its frames."""

    build: Callable[[Size, int], nn.Module]
    learning_rate: float
    paper_side: int = 80
    min_default_side: int = 32
    min_side: int = 8


ARCHITECTURES = {
    "cnn-lstm": Architecture(cnn_lstm.LSTMHead, 2e-4, 299, 75, 75),
    "lrcn": Architecture(LRCNNetwork, 5e-4),
    "c3d": Architecture(C3DNetwork, 1e-4),
    "mict": Architecture(mict.MiCTNetwork, 5e-4),
}


class _ImageAugmentation(Augmentation):
    """What comes in from outside the view has the clip's mean colour. Black would be an object."""

    def __call__(self, batch: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        colour = batch.mean((1, 2, 3), keepdim=True, dtype=torch.float32)
        changed, targets = super().__call__(batch - colour, targets)
        return changed + colour, targets


class VideoClassifier(TorchClassifier):
    """A video network on frames that are evenly chosen from each clip and resized to a square.

    It also takes the parameters of `TorchClassifier`. `cnn-lstm` has no augmentation, since its
    frozen backbone's features are computed once.

    Parameters
    ----------
    architecture : {"cnn-lstm", "lrcn", "c3d", "mict"}
    modality : {"events", "grey", "rgb", "depth", "infrared"}
        The clip's events, or the frames of a paired camera.
    encoder : {"frq", "sae", "lif"}
        How events become frames.
    window_us, stride_us : int
        The events in one frame, and the time between frames.
    frames : int, optional
        By default the paper's 40, or as many as a training clip has if that is fewer.
    width : float, optional
        Scales the layers. The default is the paper's 1 on a GPU, and 0.125 on a CPU.
    side, learning_rate : optional
        By default they follow `width`.
    weights : str, optional
        The ImageNet weights of `cnn-lstm` and `mict`: a hub name, a folder, a file or "random".
    """

    architecture: ArchitectureName = "c3d"
    modality: Modality = "events"
    encoder: Literal["frq", "sae", "lif"] = "frq"
    window_us: Count = 50_000
    stride_us: Count | None = None
    frames: Steps | None = None
    side: Annotated[int, Meta(ge=8, le=2048)] | None = None
    width: Width | None = None
    weights: str | None = None
    batch_size: Annotated[int, Meta(ge=2)] = 16  # batch norm needs two clips
    learning_rate: Positive | None = None  # type: ignore[assignment]

    planned = (*TorchClassifier.planned, "width", "frames")
    encoder_type = FrameEncoder
    uses_cuda_graphs = False

    @property
    def takes_events(self) -> bool:  # type: ignore[override]
        return self.modality == "events"

    @property
    def size_(self) -> Size:
        return Size(self.encoder_.frames, self.encoder_.side, self.setting("width"))

    def notes(self) -> list[str]:
        (frames, side, width), paper_side = self.size_, self._architecture.paper_side
        notes = super().notes()
        if (side, width) != (paper_side, 1) or frames not in PAPER_FRAMES:
            notes.append(
                f"Not the paper's size: width {width:g} on {frames} frames of {side}×{side}, where "
                f"the paper has width 1 on 40 or 200 frames of {paper_side}×{paper_side}."
            )
        if self.weights == RANDOM and self.architecture in ("cnn-lstm", "mict"):
            notes.append("Its backbone started from random weights, not from ImageNet's.")
        elif self.architecture == "mict" and width != 1:
            notes.append("Its ResNet started from the first channels of each ImageNet layer.")
        return notes

    def seconds_per_frame(self, clip: Clip, repeats: int = 3) -> float:
        """The best time from one clip's resized frames to its scores, divided by their number."""
        frames, seconds = self.encoder_.windows(self.preprocess([clip])[0]), []
        for _ in range(1 + repeats):
            started = perf_counter()
            self.evidence_from([self._through_backbone(frames)])
            seconds.append(perf_counter() - started)
        return min(seconds) / self.size_.frames

    def learn(self, training: LabelledClips, validation: LabelledClips | None) -> History:
        # Weights are fetched first, so that a failed download does not follow hours of encoding.
        self.backbone_: cnn_lstm.Backbone | None = None
        self._resnet_weights = {}
        if self.pretrained is not None:
            self.backbone_ = self.pretrained_.backbone_
        elif self.architecture == "cnn-lstm":
            weights = cnn_lstm.inception_weights(self.weights or cnn_lstm.WEIGHTS, self.seed)
            self.backbone_ = cnn_lstm.Backbone(weights, self.torch_device)
        elif self.architecture == "mict" and self.weights != RANDOM:
            self._resnet_weights = mict.resnet_weights(self.weights or mict.WEIGHTS)
        return super().learn(training, validation)

    def make_encoder(self, profile: DataProfile) -> FrameEncoder:
        for clip in () if self.takes_events else profile.originals:
            recording_with(clip, self.modality)
        architecture, stride_us = self._architecture, self.stride_us or self.window_us
        plan, device = self.plan_, self.torch_device.type
        if device == "cpu":
            plan.choose("width", _CPU_WIDTH, "It trains in minutes on a CPU. The paper's is 1.")
        width = plan.choose("width", 1.0, "The paper's size, since there is a GPU.")
        held = max(window_count(int(profile.median_us), self.window_us, stride_us), 1)
        frames = plan.choose("frames", min(held, PAPER_FRAMES[0]), "As a clip holds, up to 40.")
        side = max(round(architecture.paper_side * math.sqrt(width)), architecture.min_default_side)
        side = plan.choose("side", side, "It follows the width.")
        if side < architecture.min_side:
            raise SpikingError(
                f"The side of {self.architecture} must be at least {architecture.min_side}."
            )
        batch_size, size = min(self.batch_size, len(profile.originals)), Size(frames, side, width)
        check_memory(self.architecture, self.footprint, size, batch_size, device)
        if device == "cpu" and width > 0.5:
            advice = "at this width is slow without a GPU. width=0.125 suits a laptop."
            console.print(f"{self.architecture} {advice}")
        timing = self.window_us, self.stride_us
        encoder = FrameEncoder(self.modality, self.encoder, *timing, frames, side)
        return encoder.calibrated(profile.sample(_CALIBRATION_CLIPS))

    def footprint(self, size: Size) -> Footprint:
        """The memory that the trained part of the network needs at this size."""
        shape: tuple[int, ...] = size.side, size.side, size.frames, 1 + 2 * (self.modality == "rgb")
        if self.architecture == "cnn-lstm":
            shape = size.frames, cnn_lstm.FEATURES
        return Footprint.of(partial(self._architecture.build, size, len(self.classes_)), shape)

    def encode(self, clip: Clip) -> Windows:
        return self._through_backbone(self.encoder_.windows(clip))

    def cache_key(self) -> str:
        return f"{self.encoder_} {self.backbone_ and self.backbone_.digest()}"

    def build_network(self) -> nn.Module:
        return self._architecture.build(self.size_, len(self.classes_))

    def training_context(self, batch: Tensor) -> AbstractContextManager[None]:
        if self.pretrained is not None:
            return nullcontext()
        if isinstance(self.network_, mict.MiCTNetwork) and self._resnet_weights:
            self.network_.start_from(self._resnet_weights)
        self._resnet_weights = {}
        # Batch norm's initial variance of 1 would outlast the few steps of a small data set.
        with mixed_precision(batch.device):
            torch.optim.swa_utils.update_bn([batch], self.network_)
        return nullcontext()

    def make_recipe(self) -> Recipe:
        # Adam moves a neuron in proportion to its number of inputs, so narrow layers need more.
        scaled_rate = min(self._architecture.learning_rate / self.size_.width, _MAX_DEFAULT_RATE)
        recipe = replace(
            super().make_recipe(), learning_rate=self.setting("learning_rate", scaled_rate)
        )
        if self.backbone_:
            return replace(recipe, augmentation=Augmentation())
        if self.takes_events:
            return recipe
        return replace(recipe, augmentation=_ImageAugmentation(**vars(recipe.augmentation)))

    def count_costs(self, clips: Sequence[Clip]) -> Costs:
        if not self.backbone_:
            return super().count_costs(clips)
        with counting(self.backbone_.module) as counts:
            head = super().count_costs(clips)
        frozen = {_BACKBONE + name: work.per(len(clips)) for name, work in counts.layers.items()}
        size = sum(one.numel() for one in self.backbone_.module.parameters())
        return Costs.of_layers(head.parameters + size, frozen | head.layers)

    def get_state(self) -> State:
        state = super().get_state()
        frozen = self.backbone_.module.state_dict(prefix=_BACKBONE) if self.backbone_ else {}
        state.arrays.update({name: tensor.cpu().numpy() for name, tensor in frozen.items()})
        return state

    def set_state(self, state: State) -> None:
        trained = dict(state.arrays)
        frozen = {
            name.removeprefix(_BACKBONE): torch.tensor(trained.pop(name))
            for name in state.arrays
            if name.startswith(_BACKBONE)
        }
        is_frozen = self.architecture == "cnn-lstm"
        self.backbone_ = cnn_lstm.Backbone(frozen, self.torch_device) if is_frozen else None
        super().set_state(State(trained, state.metadata))

    @property
    def _architecture(self) -> Architecture:
        return ARCHITECTURES[self.architecture]

    def _through_backbone(self, frames: Windows) -> Windows:
        return Windows(self.backbone_(frames.samples)) if self.backbone_ else frames


C3D = partial(VideoClassifier, architecture="c3d")
LRCN = partial(VideoClassifier, architecture="lrcn")
MICT = partial(VideoClassifier, architecture="mict", weights=mict.WEIGHTS)
CNN_LSTM = partial(VideoClassifier, architecture="cnn-lstm", weights=cnn_lstm.WEIGHTS)
