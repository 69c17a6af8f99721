"""What every model has in common: a scikit-learn classifier over clips."""

import warnings
from collections.abc import Iterable, Sequence
from copy import copy
from dataclasses import dataclass, fields
from typing import Any, ClassVar, Self, dataclass_transform

import numpy as np
from numpy.typing import ArrayLike
from threadpoolctl import threadpool_limits

from spiking.analysis.motion import ClipStats
from spiking.analysis.profile import SAMPLE_CLIPS, DataProfile
from spiking.analysis.sample import ClipSample
from spiking.encoders import evenly_chosen
from spiking.errors import SpikingError, unknown
from spiking.events import Clip, Events, Sensor, common_sensor
from spiking.io import as_clip
from spiking.models import estimator
from spiking.models.arguments import clip_list, paired, with_labels
from spiking.models.diagnosis import FailedTrainingWarning, suspect_settings, symptom
from spiking.models.estimator import check_is_fitted
from spiking.models.file import SavedModel, State, write_model
from spiking.models.insight import Costs, Spikes, Trace
from spiking.models.labelled import LabelledClips, validation_set, with_validation
from spiking.models.parameters import Count, Region, check_parameters
from spiking.models.seen import training_digests
from spiking.planning import Plan
from spiking.planning.preprocessing import plan_preprocessing
from spiking.streaming import SlidingWindow, Stream, StreamState
from spiking.streaming.calibration import Calibration
from spiking.streaming.detection import Detector, Segment
from spiking.streaming.state import step_for
from spiking.transforms import find_hot_pixels
from spiking.transforms.mapping import Fit
from spiking.transforms.preprocessing import FILTER_DEFAULTS, Preprocessing
from spiking.utils.epochs import Callback, History
from spiking.utils.files import PathLike


@dataclass_transform(kw_only_default=True, eq_default=False)
@dataclass(kw_only=True, eq=False, repr=False)
class Classifier:
    """A scikit-learn classifier over a sequence of Recordings or Events.

    A subclass lists its parameters as annotated attributes, and implements `learn` and `evidence`.
    It becomes a dataclass with keyword-only fields, whose annotations are checked.

    Parameters
    ----------
    hot_pixels : bool or list of (x, y), optional
        The pixels to drop. By default they are found in the training clips, and dropped unless
        they tell the classes apart. True drops them regardless.
    trim : bool, optional
        False keeps idle time. True cuts it out even if the action's delay tells the classes apart.
    region : {"sensor", "crop", "centre", "track"}, optional
        What the model sees: all the sensor, the part that is ever active, a region centred on each
        clip's activity, or one that moves with it. By default it is chosen from the data.
    crop : (x, y, width, height), optional
        The part of the sensor to keep.
    refractory_us : int, optional
        Drop an event if its pixel fired less than this long before.
    background_us : int, optional
        Keep an event only if one of its 8 neighbours fired less than this long before.
    binning : int
        Squares of this many pixels a side become one pixel.
    remove_refresh : bool
        Give each clip's events new times, without a screen's refresh rhythm.
    background : str or number, optional
        The class that stands for none of the gestures. It is learned, but never detected.

    Attributes
    ----------
    classes_ : ndarray
        The sorted class labels.
    sensor_, input_sensor_ : Sensor
        The size after the filters, and before them.
    preprocessing_ : Preprocessing
        The filters, with any hot pixels that were found. Call it on a clip to apply them.
    clip_stats_ : ClipStats
        The training clips' duration and activity, which give a stream its window and noise gate.
    history_ : list of dict
        A row per epoch, with `epoch`, `loss`, `accuracy` and perhaps `validation_accuracy`.
    plan_ : Plan
        The settings that were chosen from the training clips, each with its reason.
    calibration_ : Calibration
        How sure a detector may be, and what it takes as unfamiliar.
    failure_ : str or None
        If the model did not learn even its training clips, the symptom and its likely cause.

    Examples
    --------
    >>> model = spiking.model("snn").fit(data.recordings, data.labels)
    >>> model.predict([events])
    """

    hot_pixels: bool | Sequence[Sequence[int]] | None = None
    trim: bool | None = None
    region: Region | None = None
    crop: Sequence[int] | None = None
    refractory_us: Count | None = None
    background_us: Count | None = None
    binning: Count = 1
    remove_refresh: bool = False
    background: str | int | float | None = None

    is_spiking: ClassVar[bool] = False
    # False for a model that needs a recording's images, and so cannot run on events alone.
    takes_events: ClassVar[bool] = True
    # False for a model that only stores its clips, so that a chance score is no failure.
    is_trained: ClassVar[bool] = True
    # True for a model that cannot recognise a shape in a place where it has not seen it.
    prefers_centre: ClassVar[bool] = False
    # The parameters that `plan_` chooses where they are None.
    planned: ClassVar[tuple[str, ...]] = ("hot_pixels", "trim", "region")
    # The parameters that may name another model, whose training clips then count as seen.
    borrowing: ClassVar[tuple[str, ...]] = ()
    training_digests_ = b""  # until `fit` sets it, the training clips are unknown
    cut_short_ = False
    calibration_ = Calibration()

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        dataclass(cls, kw_only=True, eq=False, repr=False)

    def fit(
        self,
        clips: Iterable[Clip],
        labels: ArrayLike,
        groups: ArrayLike | None = None,
        validation: tuple[Iterable[Clip], ArrayLike] | None = None,
        callbacks: Callback | Sequence[Callback] = (),
    ) -> Self:
        """Train the model, and forget any earlier training.

        Parameters
        ----------
        clips : iterable of Recording or Events
        labels : array-like of shape (clip,)
            Text or numbers.
        groups : array-like of shape (clip,), optional
            Clips of one group stay together if the model holds some out.
        validation : (clips, labels), optional
            Clips whose accuracy is logged after each epoch. Never pass test data. A model with
            a `patience` stops by them, and without them holds out a fifth of `clips`.
        callbacks : callable, or sequence of them
            Each gets every epoch's row of `history_`, and may return True to stop the training.

        Returns
        -------
        self
        """
        if validation is None and getattr(self, "patience", None):
            clips, labels, groups, validation = with_validation(clips, labels, groups)
        callbacks = [callbacks] if callable(callbacks) else list(callbacks)
        training = self._prepare(clips, labels, groups)._replace(callbacks=callbacks)
        held_out = (
            None if validation is None else validation_set(*validation, self.classes_, training)
        )
        history = self.learn(training, held_out)
        if (found := self._symptom(training)) and self.recover(training):
            history = self.learn(training, held_out)
            found = self._symptom(training)
        self.failure_: str | None = found and f"{found}. {self.likely_cause(training)}"
        self.cut_short_ = self.is_cut_short(training)
        self.history_: History = history or []
        self.training_digests_ += training_digests(training.clips)
        if held_out and getattr(self, "patience", None):  # they chose the epoch
            self.training_digests_ += training_digests(held_out.clips)
        if self.failure_:
            message = f"The training of {type(self).__name__} failed. {self.failure_}"
            warnings.warn(message, FailedTrainingWarning, stacklevel=2)
        return self

    def plan(
        self, clips: Iterable[Clip], labels: ArrayLike, groups: ArrayLike | None = None
    ) -> Plan:
        """The `plan_` that `fit` would make from these clips, with no training."""
        untrained = copy(self)
        untrained._prepare(clips, labels, groups)
        return untrained.plan_

    def predict(self, clips: Iterable[Clip]) -> np.ndarray:
        """A label for each clip, or `no_label_` where the model has no answer."""
        return self.labels_from(self._evidence_for(clips))

    def predict_proba(self, clips: Iterable[Clip]) -> np.ndarray:
        """`(clip, class)` probabilities. They are all equal where the model has no answer."""
        evidence = self._evidence_for(clips)
        evidence[~evidence.any(axis=1)] = 1
        return evidence / evidence.sum(axis=1, keepdims=True)

    def classify(self, clips: Iterable[Clip]) -> tuple[np.ndarray, np.ndarray]:
        """Each clip's label and its probability, in one pass. No label has probability 0."""
        evidence = self._evidence_for(clips)
        totals = evidence.sum(axis=1)
        return self.labels_from(evidence), evidence.max(axis=1) / np.where(totals, totals, 1)

    def score(self, clips: Iterable[Clip], labels: ArrayLike, sample_weight: Any = None) -> float:
        """The fraction of clips that are labelled correctly."""
        clips, truth = paired(clips, labels)
        return float(np.average(self.predict(clips) == truth, weights=sample_weight))

    def detect(self, clip: Clip, *, fit: Fit | None = None) -> list[Segment]:
        """The gestures in a continuous recording of any length. `fit` is as for `stream`."""
        stream, segments = self.stream(fit=fit, detect=True), []
        for chunk in as_clip(clip).chunks():
            segments += [one for prediction in stream.push(chunk) for one in prediction.ended]
        return segments + [one for prediction in stream.finish() for one in prediction.ended]

    def stream(
        self, *, fit: Fit | None = None, spikes: bool = False, detect: bool = False
    ) -> Stream:
        """Start a stream: `push` it packets of events, and it returns timed predictions.

        Parameters
        ----------
        fit : {"scale", "stretch", "crop"}, optional
            How to map a sensor of another size, which is otherwise refused.
        spikes : bool
            Whether predictions say which neurons fired.
        detect : bool
            Whether a prediction has a label only during a detection, with a calibrated confidence.
        """
        check_is_fitted(self)
        if not self.takes_events:
            raise SpikingError(
                f"This {type(self).__name__} model needs images, and a stream has only events. "
                "Train one on events alone."
            )
        state, classify = self.stream_state(), self._classify_filtered
        if self.preprocessing_.needs_whole_clip:
            state = SlidingWindow(classify, state.step_us, state.window_steps, self._describe)
        classes, inputs = self.classes_.tolist(), (self.preprocessing_, self.clip_stats_)
        detector = self.detector_for(state) if detect else None
        return Stream(state, classify, classes, *inputs, fit, spikes, detector)

    def costs(self, clips: Iterable[Clip]) -> Costs:
        """The model's size, and its mean work per clip on `clips`."""
        if not (prepared := self.preprocess(clips)):
            raise SpikingError("Costs are means over clips, so give at least one.")
        return self.count_costs(prepared)

    def spikes(self, clip: Clip) -> Spikes:
        """Each spiking layer's spikes on `clip`: microseconds since its start, and neurons."""
        return self.record_spikes(self.preprocess([clip])[0])

    def voltages(self, clip: Clip) -> dict[str, Trace]:
        """Each spiking layer's voltages before the reset, in the first window of `clip`."""
        return self.record_voltages(self.preprocess([clip])[0])

    def pictures(self, clip: Clip) -> dict[str, np.ndarray]:
        """Named `(picture, height, width)` views inside, such as filters, or maps of `clip`."""
        return self.record_pictures(self.preprocess([clip])[0])

    def save(self, path: PathLike) -> None:
        """Write one safetensors file, from which `spiking.load` restores the whole model."""
        write_model(path, self.to_saved())

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The parameters, by name."""
        return estimator.parameters_of(self, deep)

    def set_params(self, **parameters: Any) -> Self:
        """Change parameters, and return the model."""
        estimator.set_parameters(self, parameters)
        return self

    @property
    def sensor_(self) -> Sensor:
        return self.preprocessing_.sensor

    @property
    def input_sensor_(self) -> Sensor:
        return self.preprocessing_.input_sensor

    @property
    def no_label_(self) -> Any:
        """What stands for no answer: an empty string, or a negative number for numeric classes."""
        return "" if self.classes_.dtype.kind == "U" else min(int(self.classes_.min()), 0) - 1

    # What a subclass implements. The clips that these methods get have been preprocessed.

    def learn(self, training: LabelledClips, validation: LabelledClips | None) -> History | None:
        """Set the fitted attributes, whose names end in `_`. It may return a row per epoch."""
        raise NotImplementedError(f"{type(self).__name__} has to implement learn.")

    def evidence(self, clips: Sequence[Clip]) -> np.ndarray:
        """`(clip, class)` weights, none negative. A row of zeros means no answer."""
        raise NotImplementedError(f"{type(self).__name__} has to implement evidence.")

    def make_plan(self, profile: DataProfile) -> None:
        """Add the model's own choices to `plan_`, before `learn`."""

    def training_evidence(self, clips: Sequence[Clip]) -> np.ndarray:
        """`evidence` for some of the training clips, whose encodings may be in the cache."""
        return self.evidence(clips)

    def recover(self, training: LabelledClips) -> bool:
        """After a failed training, change `plan_` and return True to have `learn` try again."""
        return False

    def is_cut_short(self, training: LabelledClips) -> bool:
        """Whether the user asked for so little training that not learning is no error."""
        return False

    def likely_cause(self, training: LabelledClips) -> str:
        """Why the training failed, in a sentence."""
        defaults = {one.name: one.default for one in fields(self)}
        return suspect_settings(self.get_params(deep=False), defaults)

    def count_costs(self, clips: Sequence[Clip]) -> Costs:
        """The result of `costs`. By default it is only the size of the stored arrays."""
        return Costs(sum(array.size for array in self.get_state().arrays.values()))

    def record_spikes(self, clip: Clip) -> Spikes:
        """The result of `spikes`."""
        return {}

    def record_voltages(self, clip: Clip) -> dict[str, Trace]:
        """The result of `voltages`."""
        return {}

    def record_pictures(self, clip: Clip) -> dict[str, np.ndarray]:
        """The result of `pictures`."""
        return {}

    def notes(self) -> list[str]:
        """What a reader of the fitted model's scores should know, for the report."""
        return []

    def stream_state(self) -> StreamState:
        """A state at rest, with which to step along a stream. By default, a sliding window."""
        return SlidingWindow(self._classify_filtered, step_for(self.clip_stats_.median_us))

    def features(self, clip: Clip) -> np.ndarray | None:
        """The clip as the last layer gets it, by which a detector tells what is unfamiliar."""
        return None

    def stored_parameters(self) -> dict[str, Any]:
        """The parameters as a file and a run's fingerprint hold them."""
        return dict(self.get_params(deep=False))

    def get_state(self) -> State:
        """All that `learn` set, as arrays and JSON values. By default, the fitted attributes."""
        names = [name for name in self._fitted_attributes() if name not in _SET_BY_FIT]
        values = {name.removesuffix("_"): getattr(self, name) for name in names}
        arrays = {
            name: values.pop(name) for name in list(values) if type(values[name]) is np.ndarray
        }
        return State(arrays, values)

    def set_state(self, state: State) -> None:
        """The inverse of `get_state`."""
        for name, value in (state.arrays | state.metadata).items():
            setattr(self, f"{name}_", value)

    def make_preprocessing(self, clips: Sequence[Clip]) -> Preprocessing:
        """The sensor and the user's filters for these unfiltered training clips."""
        unfiltered, settings = Preprocessing(common_sensor(clips)), self.filter_settings()
        if self.hot_pixels is True:
            chosen = evenly_chosen(len(clips), min(len(clips), SAMPLE_CLIPS))
            settings["hot_pixels"] = find_hot_pixels([unfiltered(clips[at]) for at in chosen])
        return unfiltered.updated(**settings)

    # Building blocks for subclasses and for models that contain other models.

    def setting(self, name: str, default: Any = None) -> Any:
        """A parameter's planned value, or else its own, or else `default`."""
        plan = self.plan_ if hasattr(self, "plan_") else Plan()
        value = plan.value(name, getattr(self, name, None))
        return default if value is None else value

    def filter_settings(self) -> dict[str, Any]:
        """The filter parameters that are set to something other than their defaults."""
        return _filter_settings({name: getattr(self, name) for name in FILTER_DEFAULTS})

    def preprocess(self, clips: Iterable[Clip]) -> list[Clip]:
        """The clips as the fitted model sees them: on its sensor and through its filters."""
        check_is_fitted(self)
        return [self.preprocessing_(clip) for clip in clip_list(clips)]

    def labels_from(self, evidence: np.ndarray) -> np.ndarray:
        """The label for each row of `(clip, class)` evidence. The first of tied classes wins."""
        labels = self.classes_[evidence.argmax(axis=-1)]
        answered = evidence.any(axis=-1)
        return labels if answered.all() else np.where(answered, labels, np.array(self.no_label_))

    def detector_for(self, state: StreamState) -> Detector:
        """A detector that steps `state`, with this model's calibration."""
        return Detector(state, self.classes_.tolist(), self.calibration_, self._background_index())

    def to_saved(self) -> SavedModel:
        """The fitted model as the plain data that its file holds."""
        check_is_fitted(self)
        return SavedModel(
            model_class=f"{type(self).__module__}:{type(self).__qualname__}",
            parameters=self.stored_parameters(),
            classes=self.classes_.tolist(),
            preprocessing=self.preprocessing_,
            clip_stats=self.clip_stats_,
            history=self.history_,
            state=self.get_state(),
            plan=self.plan_,
            failure=self.failure_,
            training_digests=self.training_digests_,
            calibration=self.calibration_,
        )

    @classmethod
    def from_saved(cls, saved: SavedModel, **overrides: Any) -> Self:
        """The inverse of `to_saved`, with some parameters replaced."""
        return cls.restored(saved, overrides)

    @classmethod
    def restored(cls, saved: SavedModel, overrides: dict[str, Any], **fitted: Any) -> Self:
        """As `from_saved`, with more fitted attributes for `set_state` to find."""
        model = cls(**saved.parameters | overrides)
        vars(model).update(fitted)
        check_parameters(model)
        filters = {name: FILTER_DEFAULTS[name] for name in overrides if name in FILTER_DEFAULTS}
        model.preprocessing_ = saved.preprocessing.updated(**filters | _filter_settings(overrides))
        model.classes_, model.clip_stats_ = np.array(saved.classes), saved.clip_stats
        model.plan_, model.failure_ = saved.plan, saved.failure
        model.calibration_ = saved.calibration
        model.set_state(saved.state)
        model.history_, model.training_digests_ = saved.history, saved.training_digests
        return model

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "history_")

    def __sklearn_tags__(self) -> Any:
        return estimator.classifier_tags()

    def __repr__(self) -> str:
        return estimator.brief_repr(self)

    def _background_index(self) -> int | None:
        names = list(map(str, self.classes_))
        if self.background is not None and str(self.background) not in names:
            raise unknown("background class", self.background, names)
        return None if self.background is None else names.index(str(self.background))

    def _describe(self, events: Events) -> np.ndarray | None:
        return self.features(self.preprocessing_.after_filters()(events))

    def _fitted_attributes(self) -> list[str]:
        return [name for name in vars(self) if name.endswith("_") and not name.startswith("_")]

    # A trial's products are small, and BLAS's threads stall for seconds on a busy machine.
    @threadpool_limits.wrap(1, "blas")
    def _prepare(self, given: Iterable[Clip], labels: ArrayLike, groups: Any) -> LabelledClips:
        """All of `fit` that comes before `learn`."""
        check_parameters(self)
        clips, labels = with_labels(given, labels)
        groups = None if groups is None else paired(clips, groups)[1]
        classes, targets = np.unique(labels, return_inverse=True)
        if len(classes) < 2:
            raise SpikingError(f"Training needs two classes or more, not {classes.tolist()}.")
        for name in self._fitted_attributes():
            delattr(self, name)
        self.classes_: np.ndarray = classes
        self._background_index()
        self.plan_: Plan = Plan()
        self.plan_.keep(**{name: getattr(self, name, None) for name in self.planned})
        stages = self.make_preprocessing(clips)
        sample = ClipSample.of(list(map(stages, clips)), targets, groups)
        if self.takes_events:
            stages, sample = plan_preprocessing(self.plan_, stages, sample, self.prefers_centre)
        self.preprocessing_: Preprocessing = stages
        profile = DataProfile(clips, targets, stages, sample)
        if self.takes_events:
            profile.check_has_events()
        self.clip_stats_: ClipStats = profile.clip_stats
        self.make_plan(profile)
        return LabelledClips(list(map(self.preprocessing_, clips)), targets, groups, profile)

    def _symptom(self, training: LabelledClips) -> str | None:
        def evidence(rows: np.ndarray) -> np.ndarray:
            return np.asarray(self.training_evidence([training.clips[row] for row in rows]))

        return symptom(evidence, training.targets) if self.is_trained else None

    def _classify_filtered(self, events: Events) -> np.ndarray:
        return self.evidence([self.preprocessing_.after_filters()(events)])[0]

    def _evidence_for(self, clips: Iterable[Clip]) -> np.ndarray:
        prepared = self.preprocess(clips)
        empty = np.zeros((0, len(self.classes_)))
        return np.array(self.evidence(prepared), float) if prepared else empty


_SET_BY_FIT = {"classes_", "preprocessing_", "clip_stats_", "plan_"}
_SET_BY_FIT |= {"history_", "failure_", "cut_short_", "training_digests_", "calibration_"}


def _filter_settings(parameters: dict[str, Any]) -> dict[str, Any]:
    """`hot_pixels` counts only if it lists the pixels."""
    return {
        name: value
        for name, value in parameters.items()
        if name in FILTER_DEFAULTS
        and not (name == "hot_pixels" and np.ndim(value) == 0)
        and not np.array_equal(value, FILTER_DEFAULTS[name])
    }
