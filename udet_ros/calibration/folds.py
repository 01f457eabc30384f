"""Leaving out drives in turn, to see how a fit does on new ones."""

from collections.abc import Sequence

import numpy as np

from udet_ros.utils.arrays import Ints

_FOLDS = 10


def drive_folds(drives: Sequence[str]) -> Ints:
    """Give each frame a fold by its drive. One recording alone is cut into stretches."""
    folds = np.unique(drives, return_inverse=True)[1] % _FOLDS
    return folds if folds.any() else np.arange(len(drives)) * _FOLDS // len(drives)
