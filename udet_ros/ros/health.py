"""One camera's counts, rates and state. Times are seconds on a steady clock."""

import threading
from collections import Counter, deque
from typing import NamedTuple

import numpy as np

OK, WARN, ERROR, STALE = range(4)
"""The levels of a DiagnosticStatus."""

_DISCOVERY_S = 3.0
"""How long DDS may take to find a publisher before a silent topic is an error."""
_WINDOW_S = 5.0
_FAULT_SHOWN_S = 2.0
_MAX_SAMPLES = 2000


class Status(NamedTuple):
    """A level, a one-word state and a sentence."""

    level: int
    state: str
    message: str


class _Output(NamedTuple):
    time: float
    latency: float


class Health:
    """Each received frame ends as processed, dropped (for a newer one) or refused."""

    def __init__(self, topic: str, stale_after: float, now: float) -> None:
        self.topic, self._stale_after, self._started = topic, stale_after, now
        self._lock = threading.Lock()
        self._counts: Counter[str] = Counter()
        self._arrivals: deque[float] = deque(maxlen=_MAX_SAMPLES)
        self._outputs: deque[_Output] = deque(maxlen=_MAX_SAMPLES)
        self._new_frame_at = self._resumed_at = self._fault_at = -np.inf
        self._fault, self._scene_state, self._warning = "", "ok", ""

    def received(self, now: float, *, repeated: bool) -> None:
        """Count an arrival. A repeat of the last frame is refused at once."""
        with self._lock:
            self._counts["received"] += 1
            self._arrivals.append(now)
            if repeated:
                self._counts["refused"] += 1
                return
            if now - self._new_frame_at > self._stale_after:
                self._resumed_at = now
            self._new_frame_at = now

    def dropped(self) -> None:
        """Count a frame that a newer one replaced before its turn came."""
        with self._lock:
            self._counts["dropped"] += 1

    def refused(self, now: float, cause: str) -> None:
        """Count a frame that could not be processed."""
        with self._lock:
            self._counts["refused"] += 1
            self._fault, self._fault_at = cause, now

    def processed(self, now: float, arrival: float, scene_state: str, warning: str = "") -> None:
        """Count a frame whose outputs were published. Its state is a result's, or `frozen`."""
        with self._lock:
            self._counts["processed"] += 1
            self._outputs.append(_Output(now, latency=now - arrival))
            self._scene_state, self._warning = scene_state, warning

    def status(self, now: float) -> Status:
        """Return the worst state that holds."""
        with self._lock:
            if not self._arrivals:
                if now - self._started < _DISCOVERY_S:
                    return Status(WARN, "waiting", f"waiting for images on {self.topic}")
                return Status(ERROR, "no input", f"no image has arrived on {self.topic}")
            if now - self._new_frame_at > self._stale_after:
                repeating = now - self._arrivals[-1] <= self._stale_after
                cause = "repeats one frame" if repeating else "has stopped"
                return Status(STALE, "stale", f"stale: the camera on {self.topic} {cause}")
            faulty = now - self._fault_at < max(_FAULT_SHOWN_S, self._stale_after)
            if not self._outputs or now - self._outputs[-1].time > self._stale_after:
                if faulty:
                    return Status(ERROR, "refusing", f"frames are refused: {self._fault}")
                if now - self._resumed_at <= self._stale_after:
                    return Status(WARN, "waiting", "waiting for the first result")
                busy = "frames arrive, but none is finished; a new image size is being compiled, "
                return Status(WARN, "busy", busy + "or the computer is overloaded")
            if self._scene_state == "blind":
                return Status(ERROR, "blind", "blind: the image shows nothing")
            if self._scene_state == "frozen":
                return Status(STALE, "stale", f"stale: the picture on {self.topic} has frozen")
            if faulty:
                return Status(WARN, "faulty", f"a frame was refused: {self._fault}")
            if self._warning:
                return Status(WARN, "faulty", self._warning)
            if self._scene_state == "degraded":
                return Status(
                    WARN, "degraded", "degraded: the view is blocked, upside down or unfamiliar"
                )
            return Status(OK, "ok", "ok")

    def metrics(self, now: float) -> dict[str, str]:
        """Return the counts since activation, and rates and latencies over the last 5 s."""
        with self._lock:
            window = max(min(_WINDOW_S, now - self._started), 1e-3)
            inputs = sum(now - time <= window for time in self._arrivals)
            latencies = [latency for time, latency in self._outputs if now - time <= window]
            names = ("received", "processed", "dropped", "refused")
            counts = {name: str(self._counts[name]) for name in names}
        median, tail = np.percentile(latencies or [np.nan], [50, 99]) * 1000
        return counts | {
            "input_rate_hz": f"{inputs / window:.1f}",
            "output_rate_hz": f"{len(latencies) / window:.1f}",
            "latency_median_ms": f"{median:.1f}",
            "latency_p99_ms": f"{tail:.1f}",
        }
