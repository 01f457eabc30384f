import numpy as np
import pytest
from support import SEEDS, detections_of, random_boxes

from udet_ros.structures.letterbox import Letterbox
from udet_ros.uncertainty.miss_map import box_coverages, miss_features

LETTERBOX = Letterbox((640, 300), (320, 150), (320, 160))


@pytest.mark.parametrize("seed", SEEDS)
def test_presence_is_the_share_of_sampled_boxes_that_cover_a_cell(seed):
    random = np.random.default_rng(seed)
    found = detections_of(random_boxes(random, 6), random.uniform(2, 12, 6), 0, random.random(6))
    covering = np.arange(6) < 3
    features = miss_features(np.zeros((20, 40), np.float32), found, covering, LETTERBOX)

    scales = found.edge_deviations * np.sqrt(3) / np.pi
    left, top, right, bottom = random.logistic(found.boxes, scales, (3000, 6, 4)).T[..., None]
    x, y = 8 * np.arange(80) + 4, 8 * np.arange(38) + 4
    across, down = ((left < x) & (x < right)).mean(1), ((top < y) & (y < bottom)).mean(1)
    for name, rows in (("confident", covering), ("weak", ~covering)):
        wanted = (found.scores * rows * down.T) @ across
        np.testing.assert_allclose(np.exp(features[name]), wanted, atol=0.05)


def test_a_boxs_coverage_is_the_mean_of_the_cells_that_it_touches():
    logits = np.full((4, 8), -40, np.float32)
    logits[1:3, 5:] = 40
    boxes = np.array([[41.0, 9, 64, 23], [33, 9, 47, 23], [0, 0, 30, 32]])
    np.testing.assert_allclose(box_coverages(logits, boxes, (64, 32)), [1, 0.5, 0], atol=1e-6)
