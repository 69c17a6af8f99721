"""Two gloo ranks under the real torchrun, held against one process."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import spiking
from spiking.ranks import Ranks
from tests.spiking.training import two_ranks
from tests.tiny import column, write_bin


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    clips = [("train", label, x) for label, x in [("left", 1), ("right", 9)] * 4]
    clips += [("test", "left", 1), ("test", "left", 9), *[("test", "right", 9)] * 3]
    for seed, (part, label, x) in enumerate(clips):
        write_bin(folder / "data" / part / label / f"{seed}.bin", column(x, seed=seed))
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--standalone"]
    script = ["--local-addr=127.0.0.1", "-m", "tests.spiking.training.two_ranks", folder]
    loopback = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    root = Path(__file__).parents[3]
    options = {"cwd": root, "env": os.environ | loopback, "capture_output": True, "text": True}
    finished = subprocess.run(launch + script, timeout=600, **options)
    if finished.returncode:
        pytest.fail(finished.stderr, pytrace=False)
    return folder


@pytest.fixture(scope="module")
def ranks(folder):
    return [torch.load(folder / f"{rank}.pt") for rank in range(2)]


@pytest.mark.parametrize("name", ["snn", "torch"])
def test_the_update_is_that_of_one_process_on_the_joined_batch(ranks, name):
    alone = two_ranks.outcome(two_ranks.fitted(name))
    torch.testing.assert_close(ranks[0][name], alone, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", ["snn", "torch", "cnn"])
def test_all_ranks_end_with_the_same_model(ranks, name):
    torch.testing.assert_close(ranks[0][name], ranks[1][name], rtol=0, atol=0)


def test_a_resumed_training_equals_an_unbroken_one(ranks):
    torch.testing.assert_close(ranks[1]["resumed"], ranks[0]["cnn"])


def test_each_test_clip_counts_once(folder, ranks):
    data = spiking.dataset(folder / "data" / "test")
    first, second = (rank["tested"] for rank in ranks)
    assert first and second and sorted(first + second) == sorted(map(str, data.recordings))
    accuracy = spiking.load(folder / "0" / "model.safetensors").score(data.recordings, data.labels)
    assert f"5 clips of the test part: {accuracy:.1%}" in (folder / "0" / "printed").read_text()
    assert 0 < accuracy < 1


def test_the_process_group_ends_with_its_context(ranks):
    assert [rank["is_group_freed"] for rank in ranks] == [True, True]


def test_only_the_first_rank_writes_and_prints(folder):
    assert {path.name for path in (folder / "0").iterdir()} > {"model.safetensors", "steps"}
    assert [(path.name, path.read_text()) for path in (folder / "1").iterdir()] == [("printed", "")]


@pytest.mark.parametrize(("count", "size"), [(0, 2), (1, 4), (7, 3), (8, 4)])
def test_shares_hold_each_item_once(count, size):
    shares = [range(count)[Ranks(own, size).share(count)] for own in range(size)]
    assert [item for share in shares for item in share] == list(range(count))
    assert max(map(len, shares)) - min(map(len, shares)) <= 1
