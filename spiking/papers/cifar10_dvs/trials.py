"""Cross-validation that reads each recording once for all models and folds, and can resume."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone

from spiking.errors import SpikingError
from spiking.evaluate.fingerprint import digest, model_digest
from spiking.evaluate.timing import excerpt
from spiking.evaluate.workers import on_cluster, outcomes
from spiking.events import Clip, Events, Sensor
from spiking.models import Classifier
from spiking.models.features import (
    Extent,
    Extractor,
    FeatureClassifier,
    Remembered,
    VotingClassifier,
    check_feature_bytes,
    feature_bytes,
)
from spiking.utils.files import write_text
from spiking.utils.formatting import say
from spiking.utils.parallel import parallel_map
from spiking.utils.progress import console, track

FORMAT_VERSION = 1


class Score(NamedTuple):
    """One fold's accuracy per recording and per slice or bag, and its time with the features'."""

    accuracy: float
    part_accuracy: float | None
    seconds: float


@dataclass(frozen=True)
class Opening:
    """The first `duration_us` of a clip."""

    clip: Clip
    duration_us: int

    @property
    def sensor(self) -> Sensor:
        return self.clip.sensor

    def chunks(self) -> Iterator[Events]:
        return excerpt(self.clip, self.duration_us)

    def events(self) -> Events:
        return Events.join(self.chunks())


@dataclass(frozen=True)
class Trials:
    """Clips and their `(train, test)` folds. `identity` is a digest of the clips' events."""

    clips: Sequence[Remembered]
    labels: np.ndarray
    groups: np.ndarray
    folds: Sequence[tuple[np.ndarray, np.ndarray]]
    identity: str

    def run(self, models: Mapping[str, Classifier], store: Path) -> dict[str, list[Score]]:
        """Each model's score on each fold. Those already in the folder `store` are reused."""
        if on_cluster():
            return self._spread(models, store.resolve())
        split = digest(self.identity, self.labels, self.groups, self.folds)
        paths = {
            name: store / f"{digest(split, model_digest(models[name]))}.json" for name in models
        }
        scores = {name: _recall(path) for name, path in paths.items()}
        waiting = [
            (name, train, test, self._extractor(models[name], train))
            for name in models
            for train, test in self.folds[len(scores[name]) :]
        ]
        seconds = self._extract({extractor for *_, extractor in waiting if extractor})
        for place, (name, train, test, extractor) in enumerate(track(waiting, "Cross-validating")):
            scores[name].append(self._score(models[name], train, test, seconds.get(extractor, 0)))
            stored = {"format_version": FORMAT_VERSION, "folds": scores[name]}
            write_text(paths[name], json.dumps(stored))
            if len(scores[name]) == len(self.folds):
                _announce(name, scores[name])
                self._keep_only({Extent(), *(later[-1] for later in waiting[place + 1 :])})
        return scores

    def _spread(self, models: Mapping[str, Classifier], store: Path) -> dict[str, list[Score]]:
        """A task for each model, since its folds share features that are too large to send."""
        tasks = ((name, partial(self.run, {name: models[name]}, store)) for name in models)
        scores = {}
        for name, found, error in outcomes(tasks):
            if error is not None:
                raise error
            scores[name] = found[name]
            _announce(name, scores[name])
        return {name: scores[name] for name in models}

    def _pick(self, places: np.ndarray) -> list[Remembered]:
        return [self.clips[place] for place in places]

    def _extractor(self, model: Classifier, train: np.ndarray) -> Extractor[Any] | None:
        """Each fold adapts to its own training clips. Only equal outcomes are then shared."""
        return (
            model.extractor_for(self._pick(train)) if isinstance(model, FeatureClassifier) else None
        )

    def _extract(self, extractors: set[Extractor[Any]]) -> dict[Extractor[Any] | None, float]:
        """Give every clip its features, and return the time that each extractor took."""

        def extract(clip: Remembered) -> dict[Extractor[Any], float]:
            missing = extractors - clip.features.keys()
            seconds = dict.fromkeys(missing, 0.0)
            states = {extractor: extractor.start() for extractor in missing}
            for chunk in clip.chunks() if missing else ():
                for extractor in missing:
                    started = perf_counter()
                    states[extractor] = extractor.push(chunk, states[extractor])
                    seconds[extractor] += perf_counter() - started
            clip.features.update({one: one.finish(state) for one, state in states.items()})
            return seconds

        timed, held = [], 0
        progress = track(parallel_map(extract, self.clips), "Features", len(self.clips))
        for seconds, clip in zip(progress, self.clips, strict=True):
            timed.append(seconds)
            held += sum(map(feature_bytes, clip.features.values()))
            check_feature_bytes(held, len(timed), len(self.clips))
        return {one: sum(seconds.get(one, 0) for seconds in timed) for one in extractors}

    def _keep_only(self, extractors: set[Extractor[Any] | None]) -> None:
        for clip in self.clips:
            for extractor in clip.features.keys() - extractors:
                del clip.features[extractor]

    def _score(
        self, untrained: Classifier, train: np.ndarray, test: np.ndarray, feature_seconds: float
    ) -> Score:
        started = perf_counter()
        model = clone(untrained).fit(self._pick(train), self.labels[train], self.groups[train])
        clips, truth = self._pick(test), self.labels[test]
        accuracy = float(np.mean(model.predict(clips) == truth))
        seconds = feature_seconds + perf_counter() - started
        parts = model.score_parts(clips, truth) if isinstance(model, VotingClassifier) else None
        return Score(accuracy, parts, seconds)


def _announce(name: str, scores: Sequence[Score]) -> None:
    say(console, f"{name}: {np.mean([score.accuracy for score in scores]):.1%}")


def _recall(path: Path) -> list[Score]:
    if not path.exists():
        return []
    try:
        return [Score(*fold) for fold in json.loads(path.read_text())["folds"]]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise SpikingError(f"{path} is damaged. Delete it to run those folds again.") from error
