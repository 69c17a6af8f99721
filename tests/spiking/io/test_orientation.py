import numpy as np
import pytest
from scipy.io import savemat

from spiking import Events, read


def test_cifar10_dvs_is_upright_as_spikingjelly_reads_it(tmp_path):
    """Address bits 1 to 7 are 3, bits 8 to 14 are 20, and bit 0 is clear."""
    content = b"#!AER-DAT2.0\r\n" + np.array([20 << 8 | 3 << 1, 5], ">u4").tobytes()
    for name, x, y in ("mnist_0_scale04_0001.aedat", 124, 107), ("cifar10_cat_7.aedat", 107, 124):
        (path := tmp_path / name).write_bytes(content)
        savemat(table := path.with_suffix(".mat"), {"out1": [[5, -1, -1, 124, 20, 1]]})
        assert read(path) == read(table) == Events([5], [x], [y], [1], 128, 128)
    theirs = pytest.importorskip("spikingjelly.datasets.cifar10_dvs")._load_origin_data(path)
    assert (theirs["x"], theirs["y"]) == (x, y)


def test_asl_dvs_is_upright_as_tonic_reads_it_and_other_files_are_left_alone(tmp_path):
    columns = {"ts": [4, 9], "x": [3, 239], "y": [170, 1], "pol": [0, 1]}
    for name in "b_0001.mat", "mine.mat":
        savemat(tmp_path / name, columns, oned_as="column")
    assert read(tmp_path / "b_0001.mat") == Events([4, 9], [3, 239], [9, 178], [0, 1], 240, 180)
    assert read(tmp_path / "mine.mat").y.tolist() == [170, 1]
