import torch

from spiking import nn
from spiking.nn.normalise import normalised_weights


def test_training_starts_from_a_trained_layers_own_weights():
    torch.manual_seed(0)
    layer = nn.Linear(6, 4, bias=False)
    rows = torch.randn(4, 6) * torch.tensor([[0.1], [1], [5], [40]])
    layer.weight.data = (centred := rows - rows.mean(1, keepdim=True)).clone()
    with normalised_weights(nn.Sequential(layer), torch.rand(2, 3, 6), is_trained=True):
        pass
    torch.testing.assert_close(layer.weight.data, centred, rtol=1e-3, atol=1e-4)


def test_one_neurons_gain_cannot_run_away_from_the_others():
    torch.manual_seed(0)
    network = nn.Sequential(layer := nn.Linear(6, 32, bias=False), nn.LIF())
    with normalised_weights(network, torch.rand(2, 3, 6)):
        optimizer = torch.optim.Adam(network.parameters(), 0.02)
        for _ in range(300):
            optimizer.zero_grad()
            (-layer.weight[0].norm()).backward()
            optimizer.step()
    first, *others = layer.weight.norm(dim=1).tolist()
    assert 2.9 < first / max(others) < 3.5
