from pathlib import Path

import numpy as np
import pytest
from support import detections_of

from udet_ros.calibration.miss_map import fit_miss_map
from udet_ros.datasets.frames import LabelledFrame
from udet_ros.detector import RawOutput
from udet_ros.structures.annotations import Annotations
from udet_ros.structures.letterbox import Letterbox
from udet_ros.uncertainty.miss_map import miss_features, miss_map

SIZE = (128, 64)
LETTERBOX, NOTHING = Letterbox.identity(*SIZE), detections_of([])


def test_an_overconfident_coverage_head_is_brought_to_the_true_rates():
    """It is sure of a car in 10 frames, of which 6 have one, and sure of none in 10 with 1."""
    logits, has_car = [5] * 10 + [-5] * 10, [True] * 6 + [False] * 13 + [True]
    car, empty = (
        Annotations.flat(["Car"], np.array([0, 0, *SIZE])),
        Annotations.flat([], np.empty(0)),
    )
    frames = [LabelledFrame("", Path(), car if there else empty) for there in has_car]
    maps = [np.full((8, 16), logit, np.float32) for logit in logits]
    outputs = [RawOutput(None, {"coverage": grid}, None, 50, None, LETTERBOX) for grid in maps]
    fit = fit_miss_map(frames, outputs, [NOTHING] * 20, ["Car"])
    for grid, rate in ((maps[0], 0.6), (maps[-1], 0.1)):
        features = miss_features(grid, NOTHING, np.empty(0, bool), LETTERBOX)
        found = miss_map(features, fit["miss_weights"], fit["miss_bias"], NOTHING.boxes, SIZE)
        assert found.mean() == pytest.approx(rate, abs=0.01)
