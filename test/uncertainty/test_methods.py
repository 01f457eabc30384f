import numpy as np
import pytest
import torch
from support import SEEDS, random_boxes

from udet_ros.models.ssd.architecture import KITTI_CLASSES
from udet_ros.models.ssd.file import Model
from udet_ros.structures.boxes import ious
from udet_ros.structures.calibration import METHODS, UNCALIBRATED
from udet_ros.uncertainty.attenuation import class_moments
from udet_ros.uncertainty.estimates import estimate
from udet_ros.uncertainty.heatmap import CELL, rasterise, smoothed
from udet_ros.uncertainty.rasteriser import Rasteriser
from udet_ros.uncertainty.redundancy import Candidates, cluster


def candidates_of(seed, objects=8, each=6):
    random, count = np.random.default_rng(seed), objects * each
    boxes = np.repeat(random_boxes(random, objects) + np.array([0, 0, 20, 20]), each, axis=0)
    return Candidates(
        boxes + random.normal(0, 3, boxes.shape),
        random.dirichlet(np.ones(7), count)[:, :6],
        random.uniform(1, 9, (count, 4)),
        random.uniform(0.001, 0.05, (count, 6)),
    )


@pytest.mark.parametrize("seed", SEEDS)
def test_class_moments_match_sampling(seed):
    torch.manual_seed(seed)
    logits, variances = 2 * torch.randn(7, 20), 0.6 * torch.rand(7, 20)
    means, spreads = class_moments(logits, variances, torch.eye(7))
    draws = (logits + torch.randn(20_000, 7, 20) * variances.sqrt()).softmax(dim=1)
    torch.testing.assert_close(means, draws.mean(dim=0), atol=0.04, rtol=0)
    torch.testing.assert_close(spreads, draws.var(dim=0), atol=0.002, rtol=0.25)


def test_class_moments_survive_extreme_logits():
    logits = torch.tensor([[500.0, -500], [-500, 500], [0, 0]])
    moments = class_moments(logits, torch.full((3, 2), 2981.0), torch.eye(3))
    assert torch.stack(moments).isfinite().all()


@pytest.mark.parametrize("seed", SEEDS)
def test_redundancy_matches_a_plain_loop(seed):
    boxes, probabilities, variances, _ = candidates = candidates_of(seed)
    scores, overlaps, leaders = probabilities.max(axis=1), ious(boxes, boxes), []
    for index in np.argsort(-scores):
        if all(overlaps[index, leader] <= 0.5 for leader in leaders):
            leaders.append(index)
    clusters = cluster(candidates)
    assert len(clusters.boxes) == len(leaders)
    for row, leader in enumerate(leaders):
        group = [
            i for i in range(len(boxes)) if max(leaders, key=overlaps[i].__getitem__) == leader
        ]
        weights = scores[group] ** 2
        mean = np.average(boxes[group], 0, weights)
        assert clusters.supports[row] == len(group)
        for found, wanted in (
            (clusters.boxes, mean),
            (clusters.box_spreads, np.average((boxes[group] - mean) ** 2, 0, weights)),
            (clusters.learned_box_variances, np.average(variances[group], 0, weights)),
            (clusters.class_spreads, probabilities[group].var(axis=0)),
        ):
            np.testing.assert_allclose(found[row], wanted, atol=1e-7)


def test_less_support_means_more_uncertainty():
    one = candidates_of(0, objects=1, each=1)
    many = Candidates(*(part.repeat(9, axis=0) for part in one))
    lone, backed = cluster(one), cluster(many)
    assert (lone.redundant_box_variances > backed.redundant_box_variances).all()
    assert (lone.redundant_class_variances > backed.redundant_class_variances).all()
    assert (backed.redundant_box_variances > 0).all()


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("method", METHODS)
def test_covariances_are_positive_definite_and_scale_with_the_image(seed, method):
    clusters = cluster(candidates_of(seed))
    for calibration in (UNCALIBRATED[method], Model.load().header.calibration.methods[method]):
        found = estimate(clusters, method, calibration, KITTI_CLASSES)
        zoomed = estimate(clusters, method, calibration, KITTI_CLASSES, (3, 3))
        assert np.array_equal(found.box_covariances, found.box_covariances.swapaxes(1, 2))
        assert (np.linalg.eigvalsh(found.box_covariances) > 0).all()
        assert ((found.class_variances > 0) & (found.class_variances <= 0.25)).all()
        np.testing.assert_allclose(zoomed.box_covariances, 9 * found.box_covariances)


def test_no_candidates_give_no_detections():
    nothing = cluster(Candidates(*(part[:0] for part in candidates_of(0))))
    found = estimate(nothing, "fused", UNCALIBRATED["fused"], KITTI_CLASSES)
    assert (found.boxes.shape, found.box_covariances.shape) == ((0, 4), (0, 4, 4))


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
