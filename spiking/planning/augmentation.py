"""Choosing the random changes that leave a clip's label as it was."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from spiking.analysis.cues import blurred, shape_cues, timing_cues
from spiking.analysis.probe import Probe, Score
from spiking.analysis.sample import ClipSample
from spiking.planning.plan import Plan
from spiking.planning.scales import USUAL_SIDE, pooling_to, single_pictures
from spiking.training import Augmentation
from spiking.utils.lazy import LazyModule

if TYPE_CHECKING:
    import torch

    from spiking.training import contention
else:
    torch = LazyModule("torch")
    contention = LazyModule("spiking.training.contention")

# Gain comes first. The others are tried on top of it, since a zoom also changes the event count.
_TRIED = "gain", "shift", "zoom", "rotation", "warp", "stretch", "jitter", "dither", "noise"
PLANNED_CHANGES = *_TRIED, "blanking", "turn", "spared", "augment"
# Strong changes, for data that varies this much itself. They are kept only where they help.
_STRONG: dict[str, Any] = {"turn": 180.0, "shift": 0.2}
_FOR_MEMORY = Augmentation(shift=0.08, zoom=0.15, rotation=10, gain=0.3, stretch=0.15, jitter=0.08)
_FOR_FLAT = Augmentation(shift=0.03, stretch=0.08, jitter=0.08, dither=0.2, noise=0.02)
_MIN_SHIFTED_POSITIONS, _SPARED = 32, 0.2
_STRENGTHS = 1, 0.5, 0.25, 0
_COPIES, _STRONG_COPIES, _COPY_SIDE = 6, 12, 24
_MATCHED, _STRONG_GAIN = 0.96, 0.1
_TIMED_SIDE, _MAX_SIDE = 16, 144
# The probe learns less than a network, so a harmless change also costs it some accuracy.
_ALLOWED_LOSS, _ALLOWED_PER_ERROR = 0.06, 1.0


def plan_augmentation(plan: Plan, sample: ClipSample, usual: Augmentation) -> None:
    """Keep each of the `usual` changes as far as the probe can still tell the classes apart."""
    if plan.value("memory"):
        usual = _FOR_FLAT if sample.is_flat else _FOR_MEMORY
    if sample.is_flat:
        shift = usual.shift * (max(sample.sensor[:2]) >= _MIN_SHIFTED_POSITIONS)
        usual = replace(usual, shift=shift, zoom=0, rotation=0, warp=0)
    if (scale := plan.value("augment", 1)) != 1:
        scaled: dict[str, Any] = {
            name: round(scale * getattr(usual, name), 3) for name in (*_TRIED, "blanking")
        }
        usual = replace(usual, **scaled)
    if plan.value("global_pool"):
        plan.choose("shift", usual.shift, "Places do not tell the class.")
        plan.choose(
            "spared", _SPARED, "Sums over a picture would otherwise suit only changed ones."
        )
    wanted = [name for name in _TRIED if getattr(usual, name) and name not in plan]
    if wanted and len(sample.durations_us):
        with torch.random.fork_rng([]):
            trial = _Trial(plan, sample)
            if usual.rotation and not plan.value("memory"):
                _try_strong(plan, trial)
            _try_each(plan, [name for name in wanted if name not in plan], usual, trial)
    for name in wanted:
        plan.choose(name, getattr(usual, name), "There are no events to try it on.")
    if usual.blanking and plan.value("gain") == usual.gain:
        plan.choose("blanking", usual.blanking, "The number of events does not tell the class.")
    elif usual.blanking:
        plan.choose("blanking", 0.0, "Like gain, it would change the number of events.")


def _try_strong(plan: Plan, trial: _Trial) -> None:
    before = trial.matching(Augmentation(), 0)
    for name, value in _STRONG.items():
        if name not in plan and before.accuracy < _MATCHED:
            after = trial.matching(Augmentation(**{name: value}), _STRONG_COPIES)
            needed = min(_STRONG_GAIN, (1 - before.accuracy) / 2)
            if after.beats(before) and after.accuracy > before.accuracy + needed:
                plan.choose(name, value, f"With it a trial rises from {before} to {after}.")


def _try_each(plan: Plan, names: list[str], usual: Augmentation, trial: _Trial) -> None:
    base, reasons = Augmentation(), {}
    clean = before = trial.score(base)
    for name in names:
        after = trial.score(changed := replace(base, **{name: getattr(usual, name)}))
        if _confuses(before, after):
            value = getattr(usual, name)
            reasons[name] = (
                f"At {value:g} it confuses the classes: a trial falls from {before} to {after}."
            )
        elif name == "gain":
            base, before = changed, after
    # Where one change confuses the classes, they differ finely, and the others may do so together.
    for strength in _STRENGTHS:
        kept = {
            name: round(strength * getattr(usual, name), 3) for name in names if name not in reasons
        }
        if not reasons or not _confuses(clean, trial.score(Augmentation(**kept))):
            break
    weakened = "Stronger, it confuses the classes when combined with the others."
    for name in names:
        reason = "A trial tells the classes apart with it." if strength == 1 else weakened
        plan.choose(name, kept.get(name, 0.0), reasons.get(name, reason))


def _confuses(before: Score, after: Score) -> bool:
    allowed = _ALLOWED_LOSS + (1 - before.accuracy) * _ALLOWED_PER_ERROR
    return before.accuracy - after.accuracy > min(allowed, before.accuracy / 4) and before.beats(
        after
    )


class _Trial:
    """Scores the probe on changed clips, having learned from changed clips too."""

    def __init__(self, plan: Plan, sample: ClipSample) -> None:
        self._probe: Probe = sample.probe
        side = min(plan.value("side", USUAL_SIDE), _MAX_SIDE)
        self._images = single_pictures(sample, side)
        self._counts = None
        if plan.value("memory"):
            pooling = pooling_to(sample.sensor, side if sample.is_flat else _TIMED_SIDE)
            self._counts = sample.counts(plan.value("step_us"), plan.value("steps"), pooling)

    def score(self, change: Augmentation) -> Score:
        torch.default_generator.manual_seed(0)
        still = replace(change, stretch=0, jitter=0, dither=0, noise=0)
        images = _changed(self._images, still)[:, :, :, 0]
        cues = shape_cues(self._probe, images)
        # With several changed copies to match, the nearest clip does not depend on the change.
        cues.append(self._nearest(images, self._copies(still, _COPIES)))
        if self._counts is not None:
            torch.default_generator.manual_seed(0)
            cues += timing_cues(self._probe, _changed(self._counts, change))
        return self._probe.score(cues)

    def matching(self, change: Augmentation, copies: int) -> Score:
        """The score of unchanged clips, by the nearest of the others or of their changed copies."""
        torch.default_generator.manual_seed(0)
        images = self._images[:, :, :, 0]
        nearest = self._nearest(images, [images, *self._copies(change, copies)])
        return Score(1.0 * (nearest.argmax(1) == self._probe.targets))

    def _copies(self, change: Augmentation, count: int) -> list[np.ndarray]:
        return [_changed(self._images, change)[:, :, :, 0] for _ in range(count)]

    def _nearest(self, images: np.ndarray, copies: list[np.ndarray]) -> np.ndarray:
        query, *gallery = (blurred(np.sqrt(one), _COPY_SIDE) for one in (images, *copies))
        return self._probe.nearest(query, np.stack(gallery))


def _changed(counts: np.ndarray, change: Augmentation) -> np.ndarray:
    contention.share_busy_cores()
    return change(torch.from_numpy(counts), torch.empty(0))[0].numpy()
