"""A model that is composed of an encoder, a torch module and a readout."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import fields, replace
from functools import cached_property, partial
from itertools import islice
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import msgspec
import numpy as np

from spiking import nn
from spiking.analysis.profile import DataProfile
from spiking.data import cached
from spiking.encoders.counts import CountEncoder, Windows
from spiking.errors import SpikingError
from spiking.events import Clip
from spiking.models.base import Classifier, Costs, History, Spikes
from spiking.models.borrowing import opened
from spiking.models.estimator import check_is_fitted
from spiking.models.file import SavedModel, State
from spiking.models.insight import Trace
from spiking.models.kernel_form import KernelForm, without_kernel_form
from spiking.models.labelled import LabelledClips
from spiking.models.parameters import (
    Bits,
    Count,
    Degrees,
    Fraction,
    NonNegative,
    Positive,
    Pruning,
    Seed,
)
from spiking.models.readouts import Readout, SoftmaxReadout, SpikeReadout, as_sequence
from spiking.planning import plan_counts
from spiking.planning.augmentation import PLANNED_CHANGES, plan_augmentation
from spiking.planning.counts import INPUT_SETTINGS
from spiking.planning.epochs import lengthen, plan_epochs
from spiking.ranks import current_ranks
from spiking.streaming import StreamState
from spiking.streaming.counts import SlidingCounts, SteppedNeurons
from spiking.training import Augmentation, Recipe
from spiking.training.recipe import Schedule
from spiking.transforms.preprocessing import FILTER_DEFAULTS
from spiking.utils.lazy import LazyModule
from spiking.utils.parallel import parallel_map
from spiking.utils.progress import track

if TYPE_CHECKING:
    import torch
    from torch import Tensor

    from spiking.models import fine_tuning, inspection, module_form, torch_failures, torch_training
    from spiking.models import teacher as teaching
    from spiking.nn import freezing
else:
    torch = LazyModule("torch")
    fine_tuning = LazyModule("spiking.models.fine_tuning")
    inspection = LazyModule("spiking.models.inspection")
    teaching = LazyModule("spiking.models.teacher")
    torch_training = LazyModule("spiking.models.torch_training")
    freezing = LazyModule("spiking.nn.freezing")
    module_form = LazyModule("spiking.models.module_form")
    torch_failures = LazyModule("spiking.models.torch_failures")

_SHAPES = *INPUT_SETTINGS, "first_kernel", "channels", "strides", "dense", "pool", "global_pool"
_BATCH_SIZE = 32
_FINE_TUNING_SPEEDUP = 3
_RUN_TIME_PARAMETERS = {*FILTER_DEFAULTS, "background", "device"}


class TorchClassifier(Classifier):
    """An encoder, a torch module and the training loop. A subclass implements `build_network`.

    By default the module gets event counts. If the subclass has the parameters `steps`, `step_us`
    or `side`, they set the encoder, and `logit_scale`, `tet` or `rate_penalty` set the readout.

    Parameters
    ----------
    epochs : int, optional
        By default, enough to see a fixed number of samples, from 15 to 100.
    batch_size : int
    learning_rate, weight_decay : float
        AdamW's peak rate, and its decay of weights.
    schedule : {"cosine", "linear"}, optional
        How the rate falls after its warm-up.
    focus : float, optional
        The share of each batch that is drawn from the samples that the network is unsure of.
    label_smoothing : float
    shift, zoom, rotation, turn, warp, gain, blanking, stretch, jitter, dither, noise : optional
        See `spiking.training.Augmentation`. By default each is as strong as keeps the label.
    augment : float, optional
        Scales those of them that are not given. 0 turns them off.
    spared : float, optional
        The fraction of each batch that is not augmented.
    flip, mixing
        Two more such changes, which are off unless set.
    teacher : str, path or Classifier, optional
        A model to learn from. A name or an untrained model is first trained on the same clips.
    teacher_weight : float
        The share of each target that is the teacher's probabilities, and not the label.
    patience : int, optional
        Stop after this many epochs without a better one on the validation clips, and keep the best.
    pruning : float
        The fraction of each neuron's weights that are zero, in training and afterwards.
    weight_bits : int, optional
        Each neuron's weights are integers of this many bits, times a scale.
    pretrained : str, path or Classifier, optional
        A trained model to start from. `spiking.fine_tune` sets it, with the matching parameters.
    freeze : int
        The number of its first layers of weights that stay as they are. -1 is all but the last.
    device : {"auto", "cpu", "cuda"}
    checkpoint : str, optional
        A folder. An interrupted `fit` on the same data resumes after its last whole epoch.
    seed : int

    Attributes
    ----------
    encoder_ : CountEncoder
        From events to the module's input.
    network_ : torch.nn.Module
        The trained module.
    """

    epochs: Count | None = None
    batch_size: Count = _BATCH_SIZE
    learning_rate: Positive = 5e-3
    weight_decay: NonNegative = 0.05
    schedule: Schedule | None = None
    focus: Fraction | None = None
    label_smoothing: Fraction = 0.1
    shift: Fraction | None = None
    zoom: Fraction | None = None
    rotation: Degrees | None = None
    turn: Degrees | None = None
    warp: Fraction | None = None
    gain: Fraction | None = None
    blanking: Fraction | None = None
    stretch: Fraction | None = None
    jitter: Fraction | None = None
    dither: Fraction | None = None
    noise: Fraction | None = None
    augment: Fraction | None = None
    spared: Fraction | None = None
    flip: bool = False
    mixing: Fraction = 0.0
    teacher: Any = None
    teacher_weight: Fraction = 0.7
    patience: Count | None = None
    pruning: Pruning = 0.0
    weight_bits: Bits | None = None
    pretrained: Any = None
    freeze: int = 0
    device: Literal["auto", "cpu", "cuda"] = "auto"
    checkpoint: str | None = None
    seed: Seed = 0

    planned = (*Classifier.planned, *_SHAPES, "epochs", "schedule", "focus", *PLANNED_CHANGES)
    borrowing: ClassVar[tuple[str, ...]] = ("teacher", "pretrained")
    # The strongest augmentation that the plan may choose.
    usual_augmentation: ClassVar[Augmentation] = Augmentation(shift=0.08, zoom=0.15, rotation=15)
    # The dataclass that `make_encoder` returns.
    encoder_type: ClassVar[type] = CountEncoder
    # With no `epochs`, training lasts until the network has seen about this many samples.
    default_samples: ClassVar[int] = 36_000
    # A CUDA graph needs a training step that never waits for a result on the GPU.
    uses_cuda_graphs: ClassVar[bool] = True
    kernel_form_ = None

    def inputs(self, clip: Clip) -> np.ndarray:
        """What the network gets for `clip`: `(window, time, channel, height, width)` integers."""
        return self.encoder_.windows(self.preprocess([clip])[0]).samples.transpose(0, 3, 4, 1, 2)

    def network(self) -> "nn.Network":
        """The fitted spiking network and its encoder as plain data, for export."""
        check_is_fitted(self)
        encoder = self.encoder_
        layers = nn.Network.from_module(
            self.network_, encoder.shape, encoder.step_us, encoder.steps
        )
        peak = inspection.readout_peak(self.network_, self.peak_drives_)
        classes = tuple(self.classes_.tolist())
        return replace(layers, encoder=encoder, classes=classes, readout_peak=peak)

    def __sklearn_clone__(self) -> Self:
        """A clone shares `pretrained`, which scikit-learn would copy without its weights."""
        from sklearn.base import clone

        given = self.get_params(deep=False)
        copies = {
            k: one if k == "pretrained" else clone(one, safe=False) for k, one in given.items()
        }
        return type(self)(**copies)

    @cached_property
    def network_(self) -> "torch.nn.Module":
        """The trained module. A loaded spiking model builds it only if it is asked for."""
        state = self.stored_state_
        with torch.random.fork_rng([]):
            network = self.build_network()
        network.load_state_dict({name: torch.tensor(one) for name, one in state.arrays.items()})
        return network.to(self.torch_device).eval()

    # What a subclass implements or overrides.

    def build_network(self) -> "torch.nn.Module":
        """An untrained network for `encoder_` and `classes_`.

        `spiking.nn` layers get `(batch, time, channel, height, width)`, and give the same number of
        outputs for each class. Any other module gets `(batch, height, width, time, channel)`, and
        gives logits.
        """
        raise NotImplementedError(f"{type(self).__name__} has to implement build_network.")

    def make_encoder(self, profile: DataProfile) -> Any:
        """A frozen dataclass of JSON values, whose `windows(clip)` gives `Windows`."""
        return plan_counts(self.plan_, profile)

    def make_readout(self) -> Readout:
        """How the outputs of `network_` become a loss and evidence."""
        if not isinstance(self.network_, nn.Layer):
            return SoftmaxReadout()
        return SpikeReadout(len(self.classes_), **self._given("logit_scale", "tet", "rate_penalty"))

    def make_recipe(self) -> Recipe:
        """How to train."""
        settings = self._given(
            "learning_rate", "weight_decay", "muon_rate", "schedule", "focus", "patience", "seed"
        )
        return Recipe(
            epochs=self.setting("epochs", 0),
            batch_size=self.batch,
            augmentation=Augmentation(**self._given(*(one.name for one in fields(Augmentation)))),
            graphs=self.uses_cuda_graphs,
            **settings,
        )

    def training_context(self, batch: "Tensor") -> AbstractContextManager[None]:
        """The context in which `network_` trains. It may initialise it on this typical batch."""
        return nullcontext()

    def encode(self, clip: Clip) -> Windows:
        """The network's samples for a preprocessed clip."""
        windows: Windows = self.encoder_.windows(clip)
        return windows

    def cache_key(self) -> str:
        """Everything besides the clip and the code that `encode` depends on."""
        return repr(self.encoder_)

    # The methods of `Classifier`.

    def make_plan(self, profile: DataProfile) -> None:
        if self.teacher is not None:
            opened(self.teacher)  # a wrong one is refused before the trials
        if self.device == "cuda" and not nn.cuda_is_usable():
            raise SpikingError("torch finds no CUDA GPU to run on. Set device to 'cpu' or 'auto'.")
        if self.pretrained is None and self.freeze:
            raise SpikingError("freeze keeps pretrained layers. Give a model to start from too.")
        if self.pretrained is not None:
            self.pretrained_ = fine_tuning.pretrained_model(self.pretrained)
            self.training_digests_ += self.pretrained_.training_digests_
            fine_tuning.plan_as_pretrained(self, self.pretrained_)
        self.encoder_: Any = self.make_encoder(profile)
        if self.pretrained is not None:
            self.encoder_ = fine_tuning.with_pretrained_shape(self.encoder_, self.pretrained_)
        plan_epochs(self.plan_, profile, self._usual_samples)
        plan_augmentation(self.plan_, profile.clip_sample, self.usual_augmentation)

    def learn(self, training: LabelledClips, validation: LabelledClips | None) -> History:
        if self.teacher is not None and not hasattr(self, "teacher_"):
            self.teacher_ = teaching.Teacher.for_student(self, training)
        history = torch_training.train_network(self, training, validation)
        so_far = training.profile, self._usual_samples, history[-1]["accuracy"]
        # Networks on other inputs, such as video, are too slow to train twice.
        may_go_on = isinstance(self.encoder_, CountEncoder) and "last_epoch" not in self.plan_
        if may_go_on and lengthen(self.plan_, *so_far):
            return torch_training.train_network(self, training, validation)
        return history

    def recover(self, training: LabelledClips) -> bool:
        return torch_failures.plan_recovery(self, training)

    def is_cut_short(self, training: LabelledClips) -> bool:
        return torch_failures.has_too_few_updates(self, training)

    def likely_cause(self, training: LabelledClips) -> str:
        return torch_failures.likely_cause(self, training, super().likely_cause(training))

    def notes(self) -> list[str]:
        origins = {"pretrained": "It was fine-tuned from", "teacher": "It learned from the teacher"}
        return [
            f"{words} {self.plan_[name].value}. {self.plan_[name].reason}"
            for name, words in origins.items()
            if name in self.plan_
        ]

    def evidence(self, clips: Sequence[Clip]) -> np.ndarray:
        encoded = parallel_map(self.encode, clips)
        is_long = len(clips) > self.batch
        return self.evidence_from(track(encoded, "Encoding", len(clips)) if is_long else encoded)

    def training_evidence(self, clips: Sequence[Clip]) -> np.ndarray:
        return self.evidence_from(self.cached_windows(clips))

    def count_costs(self, clips: Sequence[Clip]) -> Costs:
        return inspection.mean_costs(
            self.network_, partial(self.evidence, clips), len(clips), self.weight_bits
        )

    def record_spikes(self, clip: Clip) -> Spikes:
        windows, step_us = self.encode(clip), self.encoder_.step_us
        starts_us = np.multiply(windows.indices, self.encoder_.steps * step_us)
        run = partial(self.evidence_from, [windows])
        return inspection.timed_spikes(self.network_, run, starts_us, step_us)

    def record_voltages(self, clip: Clip) -> dict[str, Trace]:
        if not isinstance(self.network_, nn.Layer):
            return {}
        windows, steps = self.encode(clip), self.encoder_.steps
        times_us = (windows.indices[0] * steps + np.arange(steps)) * self.encoder_.step_us
        first = as_sequence(self.as_batch(windows.samples[:1]))
        return inspection.voltage_traces(self.network_, first, times_us)

    def record_pictures(self, clip: Clip) -> dict[str, np.ndarray]:
        return inspection.first_filters(self.network_)

    def stream_state(self) -> StreamState:
        encoder, readout = self.encoder_, self._form.readout
        if not isinstance(encoder, CountEncoder):
            return super().stream_state()
        windows = round(self.clip_stats_.median_us / (encoder.steps * encoder.step_us))
        steps = encoder.steps * max(windows, 1)
        if not isinstance(readout, SpikeReadout):
            return SlidingCounts(
                encoder, steps, lambda w: self.evidence_from([w])[0], self._features
            )
        return SteppedNeurons(encoder, steps, self._form.stepper(encoder.shape), readout.vote)

    def features(self, clip: Clip) -> np.ndarray | None:
        return self._features(self.encode(clip)) if self.calibration_.features else None

    def get_state(self) -> State:
        weights = {
            name: tensor.cpu().numpy() for name, tensor in self.network_.state_dict().items()
        }
        return State(weights, self._encoder_metadata() | {"peak_drives": self.peak_drives_})

    def set_state(self, state: State) -> None:
        self.encoder_ = self.stored_encoder(state)
        self.peak_drives_ = state.metadata.get("peak_drives", {})
        self.stored_state_ = state
        if self.kernel_form_ is None:
            _ = self.network_

    def to_saved(self) -> SavedModel:
        saved, readout = super().to_saved(), self._form.readout
        if not (isinstance(readout, SpikeReadout) and isinstance(self.encoder_, CountEncoder)):
            return saved
        if (network := freezing.frozen(self.network_, self.encoder_.shape)) is None:
            return saved
        state = State(saved.state.arrays, saved.state.metadata | self._encoder_metadata())
        return saved._replace(state=KernelForm(network, readout).added_to(state))

    @classmethod
    def from_saved(cls, saved: SavedModel, **overrides: Any) -> Self:
        """The file's kernel form runs the network, unless a parameter may have changed that."""
        is_same = overrides.keys() <= _RUN_TIME_PARAMETERS and overrides.get("device") != "cuda"
        form = KernelForm.in_state(saved.state) if is_same else None
        plain = saved._replace(state=without_kernel_form(saved.state))
        return cls.restored(plain, overrides, kernel_form_=form)

    # Building blocks.

    @property
    def batch(self) -> int:
        """The number of samples in a batch."""
        return int(self.setting("batch_size", _BATCH_SIZE))

    @property
    def torch_device(self) -> "torch.device":
        if self.device == "cpu" or not nn.cuda_is_usable():
            return torch.device("cpu")
        return torch.device("cuda", torch.cuda.current_device())  # other threads default to GPU 0

    def stored_encoder(self, state: State) -> Any:
        values = state.metadata["encoder"] | {"preprocessing": self.preprocessing_}
        return msgspec.convert(values, self.encoder_type)

    def as_batch(self, samples: np.ndarray) -> "Tensor":
        """Samples as a float tensor on the network's device."""
        return torch.from_numpy(samples).to(next(self.network_.parameters()).device).float()

    def network_input(self, batch: "Tensor") -> "Tensor":
        """A batch with its axes in the order that `network_` takes."""
        return as_sequence(batch) if isinstance(self.network_, nn.Layer) else batch

    def cached_windows(self, clips: Sequence[Clip]) -> list[Windows]:
        """Windows for many passes, kept on disk if they are large or slow to make."""
        with current_ranks().first_goes_first():
            return [Windows(*item) for item in cached(clips, self.cache_key(), self.encode)]

    def objective(self) -> Any:
        """A function from a batch and its `(batch, class)` targets to the loss and the logits."""
        criterion = partial(torch.nn.functional.cross_entropy, label_smoothing=self.label_smoothing)
        return partial(self.make_readout().loss, self.network_, criterion=criterion)

    def evidence_from(self, encoded: Iterable[Windows]) -> np.ndarray:
        """`(clip, class)` evidence for clips that are already encoded."""
        form, coverages, scores = self._form, [], []

        def samples() -> Iterator[np.ndarray]:
            for windows in encoded:
                coverages.append(np.asarray(windows.coverage))
                yield from windows.samples

        remaining = samples()
        while batch := list(islice(remaining, self.batch)):
            scores.append(form.scores(np.stack(batch)))
        by_clip = np.split(np.concatenate(scores), np.cumsum(list(map(len, coverages)))[:-1])
        return np.array(list(map(form.readout.evidence, by_clip, coverages)))

    @property
    def can_calibrate(self) -> bool:
        """Whether a stream can see what the last layer of weights gets."""
        return isinstance(self.encoder_, CountEncoder)

    @property
    def _form(self) -> "KernelForm | module_form.ModuleForm":
        """The user may change `network_` once it is built, so that is then what runs."""
        if self.kernel_form_ is None or "network_" in vars(self):
            return module_form.ModuleForm(self)
        return self.kernel_form_

    def _features(self, windows: Windows) -> np.ndarray:
        return self._form.features(windows.samples)

    def _encoder_metadata(self) -> dict[str, Any]:
        return {"encoder": {k: v for k, v in vars(self.encoder_).items() if k != "preprocessing"}}

    def _given(self, *names: str) -> dict[str, Any]:
        """Those of the named settings that this model has, and that are not None."""
        return {name: value for name in names if (value := self.setting(name)) is not None}

    @property
    def _usual_samples(self) -> int:
        return self.default_samples // (1 if self.pretrained is None else _FINE_TUNING_SPEEDUP)
