import os
import subprocess
import sys

import numpy as np
import pytest

from spiking import Events, Recording
from spiking.data import cache, cached


@pytest.fixture
def clips(tmp_path, monkeypatch):
    monkeypatch.setenv("SPIKING_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(cache, "SPILL_BYTES", 0)
    for x in range(4):
        (tmp_path / f"{x}.bin").write_bytes(bytes([x, 0, 0, 0, 1]))
    return [Recording(tmp_path / f"{x}.bin", (9, 1)) for x in range(4)]


def run(clips, settings="a"):
    """Each clip's x, and the clips that had to be encoded."""
    encoded = []

    def encode(clip):
        encoded.append(x := int(clip.events().x[0]))
        return np.full((100, 10), x, np.int16), [0.5], np.zeros((0, 2))

    results = cached(clips, settings, encode)
    assert all(shares.tolist() == [0.5] and none.shape == (0, 2) for _, shares, none in results)
    return [int(samples.mean()) for samples, *_ in results], sorted(encoded)


def packs():
    return list(cache.cache_folder().iterdir())


def test_only_new_clips_settings_and_changed_files_are_encoded(clips, tmp_path):
    assert run(clips[:3]) == ([0, 1, 2], [0, 1, 2])
    assert run(clips[::-1]) == ([3, 2, 1, 0], [3])
    assert run(clips[:1], "b") == ([0], [0])
    before = (tmp_path / "1.bin").stat()
    (tmp_path / "1.bin").write_bytes(bytes([8, 0, 0, 0, 1]))
    os.utime(tmp_path / "1.bin", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert run(clips) == ([0, 8, 2, 3], [8])
    assert run([Recording(tmp_path / "2.bin", (9, 1), end_us=5)]) == ([2], [2])


def test_clips_in_memory_are_mapped_but_not_remembered(clips):
    results = cached([Events([0], [x], [0], [1]) for x in (4, 5)], "a", lambda clip: clip.x.copy())
    assert [(array[0], array.flags.writeable) for array in results] == [(4, False), (5, False)]
    assert packs() == []


def test_the_size_is_bounded_and_evicted_results_stay_readable(clips, monkeypatch):
    monkeypatch.setenv("SPIKING_CACHE_GB", "5e-6")
    first = cached(clips[1:2], "first", lambda clip: np.ones(2000, np.uint8))
    for settings in "abc":
        run(clips[:1], settings)
    assert run(clips, "too large")[0] == [0, 1, 2, 3]
    assert 0 < sum(path.stat().st_size for path in packs()) <= 5000
    assert first[0].sum() == 2000


def test_a_cut_off_pack_is_only_a_miss(clips):
    run(clips)
    packs()[0].write_bytes(packs()[0].read_bytes()[:-20])
    assert run(clips) == ([0, 1, 2, 3], [0, 1, 2, 3])


def test_damage_anywhere_in_a_pack_never_gives_a_wrong_result(clips):
    run(clips)
    (pack,) = packs()
    content = pack.read_bytes()
    for offset in [*range(0, 8400, 700), *range(len(content) - 600, len(content), 7)]:
        for other in packs():
            other.unlink()
        pack.write_bytes(content[:offset] + bytes([content[offset] ^ 1]) + content[offset + 1 :])
        assert run(clips)[0] == [0, 1, 2, 3]


def test_only_the_zeroed_entry_is_encoded_again(clips):
    run(clips)
    (pack,) = packs()
    pack.write_bytes(pack.read_bytes().replace(b"\2\0" * 1000, b"\2\0" * 999 + bytes(2)))
    assert run(clips) == ([0, 1, 2, 3], [2])
    assert run(clips) == ([0, 1, 2, 3], [])


def test_a_dict_of_arrays_is_stored_with_its_names(clips):
    encoded = []

    def encode(clip):
        encoded.append(clip)
        return {"x": clip.events().x, "scale": 0.5}

    for _ in range(2):
        result = cached(clips, "a", encode)[3]
        assert {name: array.tolist() for name, array in result.items()} == {"x": [3], "scale": 0.5}
    assert len(encoded) == 4


def test_a_failed_encoding_leaves_no_pack(clips):
    with pytest.raises(ZeroDivisionError):
        cached(clips, "a", lambda clip: 1 // (3 - int(clip.events().x[0])))
    assert packs() == []


SCRIPT = """
import os, sys, numpy as np
from spiking import Recording
from spiking.data import cache

def encode(clip):
    if clip.path.endswith("3.bin") and sys.argv[1] == "die":
        os._exit(9)
    return np.full(10**5, int(clip.path[-5]))

cache.SPILL_BYTES = 0
cache.parallel_map = map  # so that the pack is begun before the last clip
clips = [Recording(f"{x}.bin", (9, 1)) for x in range(4)]
print([int(array.mean()) for array in cache.cached(clips, "a", encode)])
"""


def test_a_kill_and_concurrent_runs_give_right_results(clips, tmp_path):
    def start(mode):
        command = [sys.executable, "script.py", mode]
        return subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True)

    (tmp_path / "script.py").write_text(SCRIPT)
    with start("die") as killed:
        assert killed.wait(60) == 9
    assert len(packs()) == 1
    for running in [start("live"), start("live")]:
        assert running.communicate(timeout=60)[0] == "[0, 1, 2, 3]\n"
