import numpy as np
import pytest
from support import SEEDS, random_boxes

from udet_ros.structures.boxes import ious


@pytest.mark.parametrize("seed", SEEDS)
def test_iou_counts_pixels(seed):
    boxes = random_boxes(np.random.default_rng(seed), 6, 100, 100).round().astype(int)
    masks = np.zeros((6, 260, 260), bool)
    for mask, (left, top, right, bottom) in zip(masks, boxes, strict=True):
        mask[top:bottom, left:right] = True
    counted = [[(a & b).sum() / (a | b).sum() for b in masks] for a in masks]
    np.testing.assert_allclose(ious(boxes.astype(float), boxes.astype(float)), counted)
