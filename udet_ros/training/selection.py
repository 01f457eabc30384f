"""Which frames are most worth labelling."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import entr

from udet_ros.structures.detections import Result

_STRANGENESS_BITS = 4.0
"""What a wholly unfamiliar scene counts for. Its objects may be missed, and so add no entropy."""


def acquisition_score(result: Result) -> float:
    """Return the entropy of the detections' being right, in bits. Minus infinity if blind."""
    if result.state == "blind":
        return -math.inf
    scores = result.detections.scores
    strangeness = 0 if result.trust is None else 1 - result.trust
    entropy = (entr(scores) + entr(1 - scores)).sum() / math.log(2)
    return float(entropy + _STRANGENESS_BITS * strangeness)


def spread_out(
    stamps: Sequence[int], scores: Sequence[float], count: int, gap: float | None
) -> set[int]:
    """Return the indices of up to `count` high-scoring frames, at least `gap` seconds apart."""
    seconds, left = np.array(stamps) / 1e9, np.array(scores)
    chosen: set[int] = set()
    while len(chosen) < count and np.isfinite(left).any():
        best = int(left.argmax())
        chosen.add(best)
        apart = np.ptp(seconds) / (2 * count) if gap is None else gap
        left[best] = left[np.abs(seconds - seconds[best]) < apart] = -math.inf
    return chosen
