"""What still pictures tell: how fine they have to be, and whether places matter in them."""

from functools import cached_property

import numpy as np

from spiking.analysis.cues import frame_cue, local_cues, placeless_cues, shape_cues, template_cues
from spiking.analysis.probe import Score
from spiking.analysis.sample import ClipSample
from spiking.planning.plan import Plan
from spiking.planning.scales import (
    SOLVED,
    USUAL_SIDE,
    USUAL_STEPS,
    WORTHWHILE_GAIN,
    is_worth_the_time,
    pooling_to,
    single_pictures,
    window_us,
)

_FINE_SIDE, _FRAME_SIDE = 96, 24
# Networks learn places better than the probe does, so they give them up only for this much.
_POOLING_GAIN = 0.2
# Among fewer clips, such a gain comes by chance.
_MIN_CLIPS = 20


class StillTrial:
    """The `cues` that a network with no memory has, and their `score`."""

    def __init__(self, plan: Plan, sample: ClipSample) -> None:
        self._plan, self._sample, self._probe = plan, sample, sample.probe
        self.cues = shape_cues(self._probe, self._images)
        has_own_layers = plan.keys() & {"channels", "strides", "dense"}
        self._why_to_pool = None if sample.is_flat or has_own_layers else self._try_pooling()
        if self._why_to_pool:
            self.cues += self._local
        self.score: Score = self._probe.score(self.cues)
        if self.score.accuracy < SOLVED and not sample.is_flat:
            step_us = window_us(sample.durations_us) / USUAL_STEPS
            counts = sample.counts(step_us, USUAL_STEPS, pooling_to(sample.sensor, _FRAME_SIDE))
            self.cues.append(frame_cue(self._probe, counts))
            self.score = self._probe.score(self.cues)

    def choose_pooling_and_side(self) -> None:
        plan, probe = self._plan, self._probe
        pools = self._why_to_pool and plan.choose("global_pool", True, self._why_to_pool)
        usual = probe.score(self._local) if pools else self.score
        is_enough = usual.accuracy >= (1 - WORTHWHILE_GAIN if pools else SOLVED)
        if "side" in plan or is_enough or max(self._sample.sensor[:2]) <= USUAL_SIDE:
            return
        images = single_pictures(self._sample, _FINE_SIDE)[:, :, :, 0]
        fine = probe.score(
            local_cues(probe, images) if pools else self.cues + shape_cues(probe, images)
        )
        if is_worth_the_time(fine, usual):
            plan.choose(
                "side", _FINE_SIDE, f"A trial scores {fine} here, and {usual} at half of this."
            )

    @cached_property
    def _images(self) -> np.ndarray:
        return single_pictures(self._sample, self._plan.value("side", USUAL_SIDE))[:, :, :, 0]

    @cached_property
    def _local(self) -> list[np.ndarray]:
        return local_cues(self._probe, single_pictures(self._sample, USUAL_SIDE)[:, :, :, 0])

    def _try_pooling(self) -> str | None:
        """The reason to pool over the picture, if small patterns tell far more than places do."""
        probe, images = self._probe, self._images
        if len(images) < _MIN_CLIPS:
            return None
        if (placed := probe.score(template_cues(probe, images))).accuracy > 1 - _POOLING_GAIN:
            return None
        anywhere = probe.score(self._local + placeless_cues(probe, images))
        is_better = anywhere.accuracy - placed.accuracy >= max(
            _POOLING_GAIN, (1 - placed.accuracy) / 2
        )
        if not (is_better and anywhere.beats(placed)) or probe.score(self.cues + self._local).beats(
            anywhere
        ):
            return None
        return f"A trial scores {anywhere} on patterns anywhere, and {placed} on places."


def one_picture_is_enough(plan: Plan, sample: ClipSample) -> bool:
    """Whether a trial tells the classes apart from all of a clip's events in a single picture."""
    images = single_pictures(sample, plan.value("side"))[:, :, :, 0]
    return sample.probe.score(shape_cues(sample.probe, images)).accuracy >= SOLVED
