"""Side-by-side timing, shared by every benchmark."""

from collections.abc import Callable, Mapping
from time import perf_counter


def race(candidates: Mapping[str, Callable[[], object]], seconds: float = 1.0) -> dict[str, float]:
    """Each candidate's best time in seconds, after a warm-up call.

    They take turns for three rounds, so that a slow spell of the machine meets them all. Each gets
    about `seconds` in total, and at least one call a round.
    """
    rounds = 3
    for call in candidates.values():
        call()
    best = dict.fromkeys(candidates, float("inf"))
    for _ in range(rounds):
        for name, call in candidates.items():
            turn_ends = perf_counter() + seconds / rounds
            finished = 0.0
            while finished < turn_ends:
                started = perf_counter()
                call()
                finished = perf_counter()
                best[name] = min(best[name], finished - started)
    return best


def print_header() -> None:
    print("| Work | Ours, ms | Fastest peer | Its ms | Ratio |\n|---|--:|---|--:|--:|")


def print_row(work: str, times: Mapping[str, float]) -> None:
    """One Markdown row that sets `times["ours"]` against the fastest of the others."""
    peer = min(times.keys() - {"ours"}, key=times.__getitem__)
    ours_ms, peer_ms = times["ours"] * 1e3, times[peer] * 1e3
    print(
        f"| {work} | {ours_ms:.4g} | {peer} | {peer_ms:.4g} | {peer_ms / ours_ms:.1f} |", flush=True
    )
