"""Timing rivals in turn, so that a noisy machine treats them alike."""

import time
from collections.abc import Callable, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from udet_ros.io.sources import open_source
from udet_ros.structures.camera import Frame

DRIVE = "kitti_raw/2011_09_26/2011_09_26_drive_0005_sync"

_TURN_S = 0.5
_REST_S = 0.03
"""Between turns, so that the last runtime's threads stop spinning."""


class Timing(NamedTuple):
    """In milliseconds."""

    median: float
    p99: float

    @classmethod
    def of(cls, seconds: Sequence[float]) -> "Timing":
        """Summarise durations in seconds."""
        return cls(*(1000 * np.percentile(seconds, [50, 99])).tolist())

    def __str__(self) -> str:
        return f"{self.median:8.2f} ms, p99 {self.p99:8.2f} ms"


def kitti_frames(data: Path, count: int = 22) -> list[Frame]:
    """Return real 1242x375 frames, spread over a drive."""
    return list(islice(open_source(data / DRIVE).frames(), 0, 154, 154 // count))


def race(
    rivals: Mapping[str, Callable[[Any], object]], inputs: Sequence[Any], rounds: int = 8
) -> dict[str, Timing]:
    """Give each rival half a second of inputs in each round. A turn's first call is not timed."""
    times: dict[str, list[float]] = {name: [] for name in rivals}
    for _ in range(rounds):
        for name, rival in rivals.items():
            time.sleep(_REST_S)
            rival(inputs[0])
            end = time.perf_counter() + _TURN_S
            while (started := time.perf_counter()) < end:
                rival(inputs[len(times[name]) % len(inputs)])
                times[name].append(time.perf_counter() - started)
    return {name: Timing.of(seconds) for name, seconds in times.items()}
