import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from spiking.training.augment import Augmentation


def dot(y, x, count=200):
    """One pixel of a 12x20 view, with another value at each step."""
    batch = torch.zeros(count, 12, 20, 3, 2, dtype=torch.uint8)
    batch[:, y, x] = torch.arange(1, 7).view(3, 2)
    return batch


def places(augmentation, batch):
    torch.manual_seed(0)
    return augmentation(batch, torch.ones(len(batch), 1))[0][..., 0, 0].nonzero()[:, 1:]


def test_shifts_are_shares_of_each_side():
    moved = places(Augmentation(shift=0.25), dot(6, 10))
    assert (moved.amin(0).tolist(), moved.amax(0).tolist()) == ([3, 5], [9, 15])


def test_events_that_leave_the_view_are_dropped_and_never_wrap():
    moved = places(Augmentation(shift=0.25), dot(0, 0))
    assert len(moved) < 100 and moved.amax(0).tolist() == [3, 5]


def test_only_a_flip_mirrors():
    assert places(Augmentation(0.1, 0.15, 15, 0.05), dot(6, 3))[:, 1].max() < 10
    assert places(Augmentation(flip=True), dot(6, 3)).unique(dim=0).tolist() == [[6, 3], [6, 16]]


@given(st.floats(0, 0.5), st.floats(0, 0.5), st.floats(0, 180), st.floats(0, 0.3))
def test_a_pixel_moves_with_its_whole_history(shift, zoom, rotation, warp):
    batch, _ = Augmentation(shift, zoom, rotation, warp)(dot(5, 9, 8), torch.ones(8, 1))
    histories = batch.reshape(-1, 6).unique(dim=0).tolist()
    assert batch.dtype == torch.uint8
    assert all(history in ([0] * 6, [1, 2, 3, 4, 5, 6]) for history in histories)


def test_a_mixed_label_is_each_class_s_share_of_the_events():
    torch.manual_seed(0)
    batch = torch.zeros(40, 12, 20, 3, 2, dtype=torch.uint8)
    batch[0::2, ..., 0], batch[1::2, ..., 1] = 1, 3  # a class for each channel
    mixed, targets = Augmentation(mixing=1)(batch, torch.eye(2).repeat(20, 1))
    events = mixed.sum((1, 2, 3))
    assert targets == pytest.approx(events / events.sum(1, keepdim=True), abs=1e-6)
    assert (targets.amin(1) > 0).sum() > 30


def test_gain_scales_a_whole_clip_and_blanking_empties_whole_steps():
    torch.manual_seed(0)
    batch, _ = Augmentation(gain=0.5, blanking=0.25)(
        torch.ones(400, 2, 3, 5, 2), torch.ones(400, 1)
    )
    by_step = batch[:, 0, 0, :, 0]
    assert torch.equal(batch, by_step[:, None, None, :, None].expand_as(batch))
    assert (by_step == 0).float().mean() == pytest.approx(0.25, abs=0.03)
    assert ((by_step == 0) | (by_step == by_step.amax(1, keepdim=True))).all()
    assert by_step[by_step > 0].log().abs().max() == pytest.approx(0.5, abs=0.01)


def steps_reached(augmentation):
    batch = torch.zeros(500, 1, 1, 40, 2)
    batch[..., 20, 1] = 3
    changed = augmentation(batch, torch.empty(0))[0]
    assert changed[..., 1].sum((1, 2, 3)).eq(3).all()
    return changed[..., 1].flatten(1).argmax(1).unique().tolist()


def test_changes_of_timing_move_counts_whole_and_within_their_bounds():
    torch.manual_seed(0)
    assert steps_reached(Augmentation(jitter=0.1)) == [20, 21, 22, 23, 24]
    assert steps_reached(Augmentation(stretch=0.1)) == [18, 19, 20, 21, 22]  # 18.5 to 22.7
    assert steps_reached(Augmentation(dither=0.9)) == [19, 20, 21]


def test_noise_adds_a_share_of_the_events():
    torch.manual_seed(0)
    batch = (torch.rand(50, 1, 20, 50, 2) < 0.2).float()
    added = Augmentation(noise=0.25)(batch, torch.empty(0))[0] - batch
    assert added.min() == 0
    assert added.sum() / batch.sum() == pytest.approx(0.25, abs=0.02)


def test_a_turn_keeps_the_distance_from_the_centre():
    torch.manual_seed(0)
    batch = torch.zeros(300, 21, 21, 1, 1)
    batch[:, 10, 18] = 1
    offsets = Augmentation(turn=180)(batch, torch.empty(0))[0].nonzero()[:, 1:3] - 10
    assert (offsets.float().norm(dim=1) - 8).abs().max() < 0.75
    assert offsets.amin(0).tolist() == [-8, -8]


def test_a_share_of_the_batch_is_spared():
    batch = torch.ones(10, 4, 4, 2, 2)
    changed, _ = Augmentation(gain=0.5, spared=0.2)(batch, torch.eye(10))
    assert (changed == batch).flatten(1).all(1).tolist() == [True] * 2 + [False] * 8
