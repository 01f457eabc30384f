"""Scene trust: whether a frame shows anything, and whether it resembles the calibration frames."""

from typing import NamedTuple

import cv2
import numpy as np

from udet_ros.structures.calibration import FeatureStatistics
from udet_ros.structures.detections import State
from udet_ros.utils.arrays import Floats, Image

_MIN_DETAIL = 3.0
"""Grey levels. A thumbnail whose strongest local contrasts are weaker than this shows nothing."""


class Verdict(NamedTuple):
    """The fields of the same names in `Result`."""

    trust: float | None
    state: State


def detail(image: Image) -> float:
    """Return the local contrast, in grey levels, that 1% of a BGR image exceeds.

    Averaging over blocks removes sensor noise, and the second difference removes vignetting.
    """
    samples = cv2.resize(image, (256, 128), interpolation=cv2.INTER_NEAREST)
    grey = cv2.cvtColor(samples, cv2.COLOR_BGR2GRAY).astype(np.float32)
    blocks = cv2.resize(grey, (32, 16), interpolation=cv2.INTER_AREA)
    contrasts = np.abs(cv2.Laplacian(blocks, cv2.CV_32F)[1:-1, 1:-1]).ravel() / 4
    rank = len(contrasts) // 100
    return float(np.partition(contrasts, -rank)[-rank])


class OodDetector:
    """Gives each frame a verdict."""

    def __init__(self, familiarity: FeatureStatistics | None) -> None:
        self._familiarity = familiarity
        if familiarity:
            self._mean, self._whitening = (
                np.array(familiarity.mean),
                np.array(familiarity.whitening),
            )

    def __call__(self, contrast: float, features: Floats) -> Verdict:
        """Judge an image by its `detail` and its scene features. Trust is 0.5 at the limit."""
        if contrast < _MIN_DETAIL:
            return Verdict(0.0, "blind")
        if self._familiarity is None:
            return Verdict(None, "degraded")
        distance = np.linalg.norm(self._whitening @ (features - self._mean))
        trust = float(1 / (1 + (distance / self._familiarity.limit) ** 4))
        return Verdict(trust, "ok" if trust >= 0.5 else "degraded")
