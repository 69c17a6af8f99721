import numpy as np
import pytest
import torch

from spiking.ranks import Ranks
from spiking.training import Recipe, train
from spiking.training.sampling import Sampler


def epoch_of(sampler, epoch, probabilities, shape):
    """How often each sample is drawn, from a network that keeps giving these probabilities."""
    drawn = []
    for chosen in sampler.batches(epoch, *shape, np.random.default_rng(epoch)):
        sampler.note(chosen, probabilities[chosen])
        drawn += chosen.tolist()
    return np.bincount(drawn, minlength=len(probabilities))


@pytest.mark.parametrize(("focus", "epoch"), [(0.0, 0), (0.0, 3), (0.7, 0)])
def test_with_no_focus_or_at_first_every_sample_is_drawn_once(focus, epoch):
    counts = epoch_of(Sampler(100, focus, Ranks()), epoch, torch.rand(100), (10, 10))
    assert (counts == 1).all()


def test_doubtful_samples_get_the_focus_but_wrong_labels_do_not():
    probabilities = torch.tensor([0.9] * 80 + [0.5] * 10 + [0.0] * 10)
    sampler = Sampler(100, 0.6, Ranks())
    epoch_of(sampler, 0, probabilities, (10, 10))
    counts = epoch_of(sampler, 1, probabilities, (50, 20))
    # Of 1,000 draws, 400 are spread over all, and 600 over the ten in doubt.
    np.testing.assert_allclose(counts, [4] * 80 + [64] * 10 + [4] * 10, atol=1)


def test_samples_that_are_all_alike_are_drawn_alike():
    sampler, probabilities = Sampler(100, 1.0, Ranks()), torch.full((100,), 0.9)
    epoch_of(sampler, 0, probabilities, (10, 10))
    assert (epoch_of(sampler, 1, probabilities, (10, 10)) == 1).all()


def test_a_resumed_training_draws_what_an_unbroken_one_does(tmp_path):
    samples = np.random.default_rng(0).integers(0, 4, (40, 2, 2, 1, 2), np.uint8)
    recipe = Recipe(4, 8, 0.05, focus=0.7, checkpoint=tmp_path / "a.checkpoint")

    def trained(*scores):
        def objective(batch, targets):
            logits = network(batch.flatten(1))
            return torch.nn.functional.cross_entropy(logits, targets), logits

        torch.manual_seed(0)
        network = torch.nn.Linear(8, 2)
        train(network, objective, samples, np.arange(40) % 2, 2, recipe, list(scores).pop)
        return network.weight

    unbroken = trained({}, {}, {}, {})
    with pytest.raises(IndexError):  # in the third epoch, no score is left
        trained({}, {})
    assert torch.equal(trained({}, {}), unbroken)
