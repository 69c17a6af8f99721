"""Printing a session: labels on standard output, and its status on standard error."""

import json
import sys
from time import perf_counter
from typing import Any

from hw.davis.session import Result, Session
from spiking.utils.progress import console

_STATUS_S, _WARNING_S = 0.25, 2.0


class Printer:
    """Prints every prediction as JSON or, as text, each change of label."""

    def __init__(self, session: Session, as_json: bool) -> None:
        self._session, self._as_json = session, as_json
        self._shows_model = len(session.tracks) > 1
        self._labels: dict[str, Any] = {}
        self._has_status = sys.stderr.isatty() and not as_json
        self._reported_at, self._reported = 0.0, (0, 0)

    def run(self) -> None:
        """Ctrl-C is the normal way to end a camera session, so it is not an error."""
        try:
            for result in self._session:
                self._print(result)
                self._report()
        except KeyboardInterrupt:
            pass
        finally:
            self._status("")
            if self._session.source.received or not sys.exception():
                print(*self._summary(), sep="\n", file=sys.stderr)

    def _print(self, result: Result) -> None:
        name, prediction, _ = result
        label = None if prediction.label is None else str(prediction.label)
        if self._as_json:
            row = {"t": prediction.t, "label": label, "confidence": prediction.confidence}
            print(json.dumps(row | ({"model": name} if self._shows_model else {})), flush=True)
        elif name not in self._labels or label != self._labels[name]:
            self._labels[name] = label
            seconds = (prediction.t - (self._session.start_us or 0)) / 1e6
            text = "(no label)" if label is None else f"{label}  {prediction.confidence:.0%}"
            self._status("")
            print(f"{seconds:9.3f} s  " + f"{name}: " * self._shows_model + text, flush=True)

    def _report(self) -> None:
        if perf_counter() - self._reported_at < (_STATUS_S if self._has_status else _WARNING_S):
            return
        source = self._session.source
        losses = source.dropped, source.resets
        if self._has_status:
            self._status(f"{self._session.events_per_s:,.0f} events/s, {self._losses()}")
        elif losses != self._reported:
            print(f"Warning: so far {self._losses()}.", file=sys.stderr)
        self._reported_at, self._reported = perf_counter(), losses

    def _status(self, text: str) -> None:
        if self._has_status:
            print(f"\r\x1b[K{text[: console.width - 1]}", end="", file=sys.stderr, flush=True)

    def _losses(self) -> str:
        source = self._session.source
        resets = f", {source.resets:,} clock reset{'s' * (source.resets > 1)}"
        return f"{source.dropped:,} events dropped" + resets * bool(source.resets)

    def _summary(self) -> list[str]:
        lines = [f"{self._session.source.received:,} events received, {self._losses()}."]
        for name, track in self._session.tracks.items():
            if latency := track.latency_ms():
                skipped = f" It skipped {track.stream.skipped:,} steps to keep up."
                lines.append(
                    f"{name}: latency {latency[0]:.2f} ms at the median, {latency[1]:.2f} ms at "
                    "the 99th percentile." + skipped * bool(track.stream.skipped)
                )
        return lines
