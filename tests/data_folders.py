"""Small data sets on disk."""

import h5py
import numpy as np

from benchmarks import event_files


def put(root, *names, encode=event_files.atis, side=34):
    """Write a different recording under each name."""
    for name in names:
        (path := root / name).parent.mkdir(parents=True, exist_ok=True)
        seed = sum(place * byte for place, byte in enumerate(name.encode(), 1))
        path.write_bytes(encode(event_files.moving_ring(200, side, side, 0.1, seed)))
    return root


def write_heidelberg(path, labels, speakers):
    """Clip k has spikes at 0.125 s and 1.25 s, on unit 699 and on a unit that differs by clip."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        times = file.create_dataset("spikes/times", len(labels), h5py.vlen_dtype(np.float16))
        units = file.create_dataset("spikes/units", len(labels), h5py.vlen_dtype(np.uint16))
        for row in range(len(labels)):
            times[row], units[row] = np.float16([0.125, 1.25]), [699, 20 * len(path.stem) + row]
        file["labels"], file["extra/speaker"] = np.uint16(labels), np.uint16(speakers)
        file["extra/keys"] = np.array([b"null", b"eins"])
