"""The out-of-distribution check: does a frame show anything, and is it like the calibration's?

With f the scene features, and m, W and `limit` from `FeatureStatistics`:

    distance = |W (f - m)|                      (Mahalanobis)
    trust    = 1 / (1 + (distance / limit)^4)   (0.5 at the limit)
"""

from typing import NamedTuple

import cv2
import numpy as np

from udet_ros.structures.calibration import FeatureStatistics
from udet_ros.structures.detections import State
from udet_ros.utils.arrays import Floats, Image
from udet_ros.utils.errors import UdetError

_MIN_CONTRAST = 3.0
"""Grey levels. An image with less local contrast than this shows nothing."""


class Verdict(NamedTuple):
    """The fields of the same names in `Result`."""

    trust: float | None
    state: State


def local_contrast(image: Image) -> float:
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
    """Gives each frame a trust and a state."""

    def __init__(self, statistics: FeatureStatistics | None) -> None:
        self._statistics = statistics
        if statistics:
            self._mean = np.array(statistics.mean)
            self._whitening = np.array(statistics.whitening)

    def __call__(self, contrast: float, features: Floats | None) -> Verdict:
        """Take an image's `local_contrast` and its F scene features, if the source has any."""
        if contrast < _MIN_CONTRAST:
            return Verdict(0.0, "blind")
        if self._statistics is None or features is None:
            return Verdict(None, "degraded")
        if len(features) != len(self._mean):
            raise UdetError(
                f"the calibration is of another model: it has {len(self._mean)} scene features, "
                f"and this model gives {len(features)}"
            )
        distance = np.linalg.norm(self._whitening @ (features - self._mean))
        trust = float(1 / (1 + (distance / self._statistics.limit) ** 4))
        return Verdict(trust, "ok" if trust >= 0.5 else "degraded")
