"""What every model with a torch network shares: batches, training, prediction and storage."""

import math
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, fields
from hashlib import sha256
from itertools import islice
from pathlib import Path
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from spiking.data import cached
from spiking.errors import SpikingError
from spiking.events import Clip
from spiking.models.base import Classifier, Costs, Labelled
from spiking.models.clips import SizedClip
from spiking.models.parameters import Count, Degrees, NonNegative, Positive, Seed, Share
from spiking.nn.operations import counting
from spiking.ranks import current_ranks
from spiking.training import Augmentation, Recipe, train
from spiking.training.loop import mixed_precision
from spiking.utils.parallel import parallel_map
from spiking.utils.progress import track

_FEWEST_EPOCHS, _MOST_EPOCHS = 15, 100


class Windows(NamedTuple):
    """A clip as one or more samples of a fixed shape, with the share of each that the clip fills.

    Pictures are `(height, width, time, channel)`, the order in which they are augmented.
    """

    samples: np.ndarray
    shares: Sequence[float] = (1.0,)


@dataclass(kw_only=True, eq=False, repr=False)
class TorchClassifier(Classifier):
    """A model whose `network_` maps a float batch of samples to class logits.

    A subclass is a dataclass of its further parameters, and implements `_windows` and `_build`.
    The parameters from `shift` to `mixing` are those of `Augmentation`. With a `checkpoint`
    folder, an interrupted `fit` on the same data resumes after its last whole epoch.
    """

    epochs: Count | None = None
    batch_size: Count = 32
    learning_rate: Positive = 5e-3
    weight_decay: NonNegative = 0.05
    label_smoothing: Share = 0.1
    shift: Share = 0.08
    zoom: Share = 0.15
    rotation: Degrees = 15.0
    warp: Share = 0.0
    gain: Share = 0.0
    blanking: Share = 0.0
    flip: bool = False
    mixing: Share = 0.0
    device: Literal["auto", "cpu", "cuda"] = "auto"
    checkpoint: str | None = None
    seed: Seed = 0

    # With no `epochs`, training lasts until the network has seen about this many samples.
    _samples_seen: ClassVar[int] = 36_000
    _uses_graphs: ClassVar[bool] = False

    def _adapt(self, clips: Sequence[Clip]) -> dict[str, Any]:
        """JSON values to fix from the training clips. They are kept as `adapted_`."""
        return {}

    @abstractmethod
    def _windows(self, clip: Clip) -> Windows: ...

    @abstractmethod
    def _build(self) -> nn.Module:
        """An untrained network for `classes_` and `adapted_`."""

    def _while_training(self, batch: Tensor) -> AbstractContextManager[None]:
        """What the training runs within, given a typical batch."""
        return nullcontext()

    def _after_training(self, batch: Tensor) -> None:
        """Add to `adapted_` what can only be measured on the trained network."""

    def _objective(self, batch: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        logits = self.network_(batch)
        return self._cross_entropy(logits, targets), logits

    def _cross_entropy(self, logits: Tensor, targets: Tensor) -> Tensor:
        return nn.functional.cross_entropy(logits, targets, label_smoothing=self.label_smoothing)

    def _scores(self, batch: Tensor) -> Tensor:
        """`(sample, class)` scores, which add up over a clip's windows."""
        with mixed_precision(batch.device):
            return self.network_(batch).float().softmax(1)

    def _evidence_from(self, scores: np.ndarray, shares: np.ndarray) -> np.ndarray:
        """One clip's evidence, from its windows' scores."""
        return shares @ scores

    def _fit(self, training: Labelled, validation: Labelled | None) -> None:
        if self.device == "cuda" and not torch.cuda.is_available():
            raise SpikingError("torch finds no CUDA GPU. Set device to 'cpu' or 'auto'.")
        self.adapted_ = self._adapt(training.clips)
        samples, targets = [], []
        for windows, target in zip(
            self._kept_windows(training.clips), training.targets, strict=True
        ):
            # A clip's last sliver is mostly padding, and would only teach noise.
            kept = max(sum(share >= 0.5 for share in windows.shares), 1)
            samples += list(windows.samples[:kept])
            targets += [target] * kept
        watched = [] if validation is None else self._kept_windows(validation.clips)

        def hits(part: slice) -> int:
            assert validation is not None
            labels = self._labels_from(self._evidence_of(watched[part]))
            return int(np.sum(labels == self.classes_[validation.targets[part]]))

        def validate() -> float:
            return current_ranks().accuracy(len(watched), hits)

        typical = np.stack(samples[:: math.ceil(len(samples) / self.batch_size)])
        recipe = self._recipe(len(samples), typical.tobytes() + np.array(targets).tobytes())
        with torch.random.fork_rng(range(torch.cuda.device_count() * self._on_gpu)):
            torch.manual_seed(self.seed)
            self.network_ = self._build().to(self._device)
            with self._while_training(self._as_batch(typical)):
                self.history_ = train(
                    self.network_,
                    self._objective,
                    samples,
                    np.array(targets),
                    len(self.classes_),
                    recipe,
                    validate if watched else None,
                )
            self._after_training(self._as_batch(typical))

    def _recipe(self, sample_count: int, data_mark: bytes) -> Recipe:
        passes = round(self._samples_seen / sample_count)
        settings = f"{type(self).__name__} {self.get_params(deep=False)} {self.adapted_}"
        name = sha256(settings.encode() + data_mark).hexdigest()[:16]
        return Recipe(
            self.epochs or min(max(passes, _FEWEST_EPOCHS), _MOST_EPOCHS),
            self.batch_size,
            self.learning_rate,
            self.weight_decay,
            Augmentation(
                **{field.name: getattr(self, field.name) for field in fields(Augmentation)}
            ),
            self.seed,
            self._uses_graphs,
            None if self.checkpoint is None else Path(self.checkpoint, f"{name}.checkpoint"),
        )

    @property
    def _on_gpu(self) -> bool:
        return self.device != "cpu" and torch.cuda.is_available()

    @property
    def _device(self) -> torch.device:
        return torch.device("cuda" if self._on_gpu else "cpu")

    def _as_batch(self, samples: np.ndarray) -> Tensor:
        return torch.from_numpy(samples).to(next(self.network_.parameters()).device).float()

    def _all_windows(self, clips: Sequence[Clip]) -> Iterable[Windows]:
        encoded = parallel_map(self._windows, clips)
        return track(encoded, "Encoding", len(clips)) if len(clips) > self.batch_size else encoded

    def _kept_windows(self, clips: Sequence[Clip]) -> list[Windows]:
        """Windows for many passes, cached on disk if they are large or slow to make."""
        of_training = {field.name for field in fields(TorchClassifier)}
        own = {k: v for k, v in self.get_params(deep=False).items() if k not in of_training}
        settings = f"{type(self).__qualname__} {own} {self.adapted_}"
        with current_ranks().first_goes_first():
            return [Windows(*item) for item in cached(clips, settings, self._windows)]

    def _evidence(self, clips: Sequence[SizedClip]) -> np.ndarray:
        return self._evidence_of(self._all_windows(clips))

    def _evidence_of(self, clips: Iterable[Windows]) -> np.ndarray:
        shares = []

        def samples() -> Iterator[np.ndarray]:
            for windows in clips:
                shares.append(np.asarray(windows.shares))
                yield from windows.samples

        remaining, parts = samples(), []
        with torch.inference_mode():
            while batch := list(islice(remaining, self.batch_size)):
                parts.append(self._scores(self._as_batch(np.stack(batch))).cpu().numpy())
        by_clip = np.split(
            np.concatenate(parts), np.cumsum([len(part) for part in shares[:-1]], dtype=int)
        )
        return np.array([self._evidence_from(*clip) for clip in zip(by_clip, shares, strict=True)])

    def _costs(self, clips: Sequence[SizedClip]) -> Costs:
        with counting(self.network_) as tally:
            self._evidence(clips)
        spikes, steps = tally.spikes, tally.neuron_steps
        return Costs(
            parameters=sum(parameter.numel() for parameter in self.network_.parameters()),
            accumulates=tally.accumulates / len(clips),
            multiply_accumulates=tally.multiply_accumulates / len(clips),
            spike_sparsity=1 - spikes.total() / steps.total() if steps else None,
            firing_rates={short_name(name): spikes[name] / steps[name] for name in steps},
        )

    def _state(self) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        weights = self.network_.state_dict()
        return {name: tensor.cpu().numpy() for name, tensor in weights.items()}, self.adapted_

    def _restore(self, arrays: dict[str, np.ndarray], facts: dict[str, Any]) -> None:
        self.adapted_ = facts
        with torch.random.fork_rng([]):
            self.network_ = self._build()
        self.network_.load_state_dict({name: torch.tensor(arrays[name]) for name in arrays})
        self.network_.to(self._device).eval()


def short_name(module_path: str) -> str:
    """A layer's name as the report shows it."""
    return module_path.removeprefix("layers.")
