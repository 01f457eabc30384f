from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from support import detections_of, result_of

from udet_ros.datasets.frames import LabelledFrame
from udet_ros.evaluation.misses import MissEvaluation
from udet_ros.structures.annotations import Annotations

FOUND, MISSED, UNSCORED = [0, 0, 40, 40], [40, 0, 80, 40], [80, 0, 120, 40]


def metrics_of(values):
    """The map has 10 x 40 cells: 100 found, 100 missed, 100 unscored and 100 empty."""
    labels = Annotations.flat(["Car", "Cyclist", "DontCare"], np.array([FOUND, MISSED, UNSCORED]))
    result = result_of(detections_of([FOUND, MISSED], score=[0.3, 0.29]), size=(160, 40))
    miss_map = np.tile(np.repeat(np.float32(values), 10), (10, 1))
    evaluation = MissEvaluation()
    evaluation.add(LabelledFrame("", Path(), labels), replace(result, miss_map=miss_map))
    return evaluation.table()["miss_map"]


def test_found_and_unscored_cells_do_not_count():
    wanted = {"ap": 1, "sum_over_missed": 0.75, "missed_share": 0.5}
    assert metrics_of([1, 0.5, 1, 0.25]) == pytest.approx(wanted)


def test_a_map_that_prefers_empty_cells_has_the_ap_of_chance():
    assert metrics_of([0, 0.25, 0, 0.5])["ap"] == pytest.approx(0.5)
