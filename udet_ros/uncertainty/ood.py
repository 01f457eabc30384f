"""The out-of-distribution check: is a frame's view clear, upright and like the calibration's?

With f the scene features, m, W and `limit` from `FeatureStatistics`, and the shares of `View`:

    distance = |W (f - m)|                      (Mahalanobis)
    excess   = max(distance / limit, blocked / 0.05, inverted / 0.3)
    trust    = 1 / (1 + excess^4)               (0.5 where the worst of the three is at its limit)
"""

from collections.abc import Mapping
from typing import NamedTuple

import cv2
import numpy as np

from udet_ros.structures.calibration import FeatureStatistics
from udet_ros.structures.detections import State
from udet_ros.structures.letterbox import Letterbox
from udet_ros.utils.arrays import Floats, Image
from udet_ros.utils.errors import UdetError

_MIN_CONTRAST = 3.0
"""Grey levels. An image with less local contrast than this shows nothing."""
_MAX_BLOCKED = 0.05
_MAX_INVERTED = 0.3
LEAST_LOGITS = {"blocked": 0, "inverted": -2.5}
"""From which a cell counts. Few training tiles are inverted, which holds that logit low."""


class View(NamedTuple):
    """The shares of the image, from 0 to 1, that the source takes to be faulty."""

    blocked: float
    """By dirt, a smear or glare."""
    inverted: float
    """Upside down, or on its side."""

    @property
    def is_blocked(self) -> bool:
        """Whether enough is hidden to degrade the frame."""
        return self.blocked > _MAX_BLOCKED

    @property
    def is_inverted(self) -> bool:
        """Whether enough is not upright to degrade the frame."""
        return self.inverted > _MAX_INVERTED

    @classmethod
    def of(cls, maps: Mapping[str, Floats], letterbox: Letterbox) -> "View | None":
        """Count the cells that are marked as each, or return None if there are no such maps."""
        if not all(name in maps for name in cls._fields):
            return None
        marks = (letterbox.content(maps[name]) > LEAST_LOGITS[name] for name in cls._fields)
        return cls(*(float(cells.mean()) for cells in marks))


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

    def __init__(self, statistics: FeatureStatistics | None, *, calibrated: bool = False) -> None:
        """A calibrated source that has no scene features is only checked for blindness."""
        self._statistics, self._calibrated = statistics, calibrated
        if statistics:
            self._mean = np.array(statistics.mean)
            self._whitening = np.array(statistics.whitening)

    def __call__(
        self, contrast: float, features: Floats | None, view: View | None = None
    ) -> Verdict:
        """Take an image's `local_contrast`, and its F scene features and view if there are any."""
        if contrast < _MIN_CONTRAST:
            return Verdict(0.0, "blind")
        if self._calibrated and features is None:
            return Verdict(None, "ok")
        if self._statistics is None or features is None:
            return Verdict(None, "degraded")
        if len(features) != len(self._mean):
            raise UdetError(
                f"the calibration is of another model: it has {len(self._mean)} scene features, "
                f"and this model gives {len(features)}"
            )
        distance = np.linalg.norm(self._whitening @ (features - self._mean))
        excess = float(distance) / self._statistics.limit
        if view:
            excess = max(excess, view.blocked / _MAX_BLOCKED, view.inverted / _MAX_INVERTED)
        trust = 1 / (1 + excess**4)
        return Verdict(trust, "ok" if trust >= 0.5 else "degraded")
