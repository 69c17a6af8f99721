"""A candidate for a model's preprocessing, and how well a trial does after it."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from spiking.analysis.cues import outline_cues, shape_cues, timing_cues
from spiking.analysis.probe import Score
from spiking.analysis.sample import ClipSample
from spiking.planning.scales import USUAL_SIDE, pooling_to, single_pictures, window_us
from spiking.transforms.preprocessing import Preprocessing

_STEPS_AND_SIDES = (16, 12), (256, 2)
_MAX_EMPTIED, _NEARLY_SOLVED = 0.1, 0.9


class Option:
    """Some preprocessing, and the sample as it leaves it."""

    def __init__(self, preprocessing: Preprocessing, sample: ClipSample) -> None:
        self.preprocessing, self.sample = preprocessing, sample

    def without(self, pixels: list[tuple[int, int]]) -> "Option":
        blocks = [self._on_input_sensor([x, y, 1, 1]) for x, y in pixels]
        listed = [[x + i, y + j] for x, y, *size in blocks for i, j in np.ndindex(*size)]
        listed += self.hot_pixels
        stage = Preprocessing(self.sample.sensor).updated(hot_pixels=pixels)
        return Option(self.preprocessing.updated(hot_pixels=listed), self.sample.through(stage))

    def cropped(self, crop: list[int]) -> "Option":
        stage = Preprocessing(self.sample.sensor).updated(crop=crop)
        changed = self.preprocessing.updated(crop=self._on_input_sensor(crop))
        return Option(changed, self.sample.through(stage))

    def then(self, **stage: Any) -> "Option":
        """With a `trim`, a `follow` or `own_hot_pixels`."""
        sample = self.sample.through(Preprocessing(self.sample.sensor, **stage))
        if trim := stage.get("trim"):
            stage["trim"] = replace(trim, peak=trim.peak * sample.thinning)
        return Option(replace(self.preprocessing, **stage), sample)

    def is_worse_than(self, other: "Option") -> bool:
        kept = len(self.sample.durations_us) / len(other.sample.durations_us)
        return kept < 1 - _MAX_EMPTIED or other.score.beats(self.score)

    def is_clearer_than(self, other: "Option") -> bool:
        """Whether its pictures alone tell the classes apart better, and nothing else is lost."""
        return self.outline_score.beats(other.outline_score) and not self.is_worse_than(other)

    @cached_property
    def score(self) -> Score:
        sample, cues = self.sample, shape_cues(self.sample.probe, self._images)
        for steps, side in _STEPS_AND_SIDES:
            step_us = window_us(sample.durations_us) / steps
            counts = sample.counts(step_us, steps, pooling_to(sample.sensor, side))
            cues += timing_cues(sample.probe, counts)
        return sample.probe.score(cues)

    @property
    def hot_pixels(self) -> list[list[int]]:
        return list(map(list, self.preprocessing.filters.hot_pixels))

    @property
    def is_clear(self) -> bool:
        return self.outline_score.accuracy >= _NEARLY_SOLVED

    @cached_property
    def outline_score(self) -> Score:
        return self.sample.probe.score(outline_cues(self.sample.probe, self._images))

    @cached_property
    def _images(self) -> np.ndarray:
        return single_pictures(self.sample, USUAL_SIDE)[:, :, :, 0]

    def _on_input_sensor(self, box: list[int]) -> list[int]:
        """An `x, y, width, height` of the sample, in the pixels of the unfiltered clips."""
        filters = self.preprocessing.filters
        left, top, width, height = filters.region(self.preprocessing.input_sensor)
        x, y, across, down = (filters.binning * value for value in box)
        return [left + x, top + y, min(across, width - x), min(down, height - y)]
