import numpy as np
import pytest
import torch
from support import SEEDS, random_boxes

from udet_ros.uncertainty.heatmap import CELL, grid_shape, rasterise, smoothed
from udet_ros.uncertainty.rasteriser import Rasteriser


@pytest.mark.parametrize("seed", SEEDS)
def test_the_heatmap_matches_a_plain_loop(seed):
    random = np.random.default_rng(seed)
    rows, columns = random.integers(6, 40, 2).tolist()
    boxes = random_boxes(random, 60, columns * CELL, rows * CELL) * random.uniform(0.9, 1.3) - 4
    boxes[0] = -50, -50, 9999, 9999
    values = random.uniform(0.01, 0.25, 60).astype(np.float32) * (np.arange(60) > 0) + 0.001
    wanted = np.zeros((rows, columns), np.float32)
    for box, value in zip(boxes / CELL, values, strict=True):
        for row, column in np.ndindex(rows, columns):
            if box[0] < column + 1 and box[2] > column and box[1] < row + 1 and box[3] > row:
                wanted[row, column] = max(wanted[row, column], value)
    inside = (boxes[:, :2] < (columns * CELL, rows * CELL)).all(axis=1)
    boxes, values = boxes[inside], values[inside]
    dense = Rasteriser(rows, columns)(torch.tensor(boxes.T).float(), torch.tensor(values))
    np.testing.assert_array_equal(dense, wanted)
    np.testing.assert_array_equal(rasterise(boxes, values, rows, columns), wanted)


def test_the_heatmap_lies_over_its_box_in_the_image():
    grid = rasterise(np.array([[160.0, 64, 224, 128]]), np.array([0.2]), 12, 20)
    heatmap = smoothed(grid, (320, 180), (1280, 720))
    assert heatmap.shape == (180, 320)
    centre = [
        np.average(np.arange(n) + 0.5, weights=heatmap.sum(axis))
        for axis, n in ((0, 320), (1, 180))
    ]
    np.testing.assert_allclose(centre, (192, 96), atol=0.1)


def test_the_grid_covers_an_input_that_is_not_whole_cells():
    assert grid_shape((1242, 375)) == (24, 78)


@pytest.mark.parametrize("edge", range(4))
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_a_box_that_is_not_finite_stays_inside_the_table(edge, value):
    boxes = torch.tensor([[0.0, 0, 16, 16], [32, 16, 48, 32]])
    boxes[0, edge] = value
    assert Rasteriser(4, 6)(boxes.T, torch.tensor([0.125, 0.25]))[1, 2] == 0.25
