import numpy as np
import pytest

from udet_ros.calibration.ood import fit_feature_statistics
from udet_ros.uncertainty.ood import OodDetector


@pytest.mark.parametrize("drives", [1, 12])
def test_only_new_frames_of_the_same_kind_are_ok(drives):
    random = np.random.default_rng(0)
    names = [str(number % drives) for number in range(240)]
    check = OodDetector(fit_feature_statistics(random.normal(size=(240, 16)), names, np.ones(240)))
    assert {check(50, row).state for row in random.normal(size=(100, 16))} == {"ok"}
    assert {check(50, row).state for row in random.normal(3, size=(100, 16))} == {"degraded"}
