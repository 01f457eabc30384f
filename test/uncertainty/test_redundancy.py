from dataclasses import replace

import numpy as np
import pytest
from support import SEEDS, random_boxes

from udet_ros.models.ssd.architecture import KITTI_CLASSES
from udet_ros.models.ssd.file import Model
from udet_ros.structures.boxes import ious
from udet_ros.structures.calibration import METHODS, UNCALIBRATED, MethodCalibration
from udet_ros.structures.detections import Candidates
from udet_ros.structures.letterbox import Letterbox
from udet_ros.uncertainty.estimates import class_variances, edge_features, estimate, score_features
from udet_ros.uncertainty.redundancy import cluster, foreground


def zoomed_by(across, down):
    return Letterbox((800 * across, 480 * down), (800, 480), (800, 480))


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
def test_redundancy_matches_a_plain_loop(seed):
    boxes, probabilities, variances, _ = candidates = candidates_of(seed)
    scores, overlaps, keep = probabilities.max(axis=1), ious(boxes, boxes), []
    for index in np.argsort(-scores):
        if all(overlaps[index, best] <= 0.5 for best in keep):
            keep.append(index)
    clusters = cluster(candidates)
    assert len(clusters.boxes) == len(keep)
    for row, best in enumerate(keep):
        group = [i for i in range(len(boxes)) if max(keep, key=overlaps[i].__getitem__) == best]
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
    clusters = replace(clusters, coverages=np.full(len(clusters.boxes), 0.5))
    for calibration in (UNCALIBRATED[method], Model.load().header.calibration.methods[method]):
        found = estimate(clusters, method, calibration, KITTI_CLASSES, zoomed_by(1, 1))
        zoomed = estimate(clusters, method, calibration, KITTI_CLASSES, zoomed_by(3, 3))
        assert np.array_equal(found.box_covariances, found.box_covariances.swapaxes(1, 2))
        assert (np.linalg.eigvalsh(found.box_covariances) > 0).all()
        assert ((found.class_variances > 0) & (found.class_variances <= 0.25)).all()
        np.testing.assert_allclose(zoomed.box_covariances, 9 * found.box_covariances)


def test_no_candidates_give_no_detections():
    nothing = cluster(Candidates(*(part[:0] for part in candidates_of(0))))
    found = estimate(nothing, "fused", UNCALIBRATED["fused"], KITTI_CLASSES, zoomed_by(1, 1))
    assert (found.boxes.shape, found.box_covariances.shape) == ((0, 4), (0, 4, 4))


def test_background_slivers_and_what_is_outside_the_image_are_dropped():
    boxes = np.array([[-5, 10, 50, 90], [10, 10, 30, 30], [199, 0, 230, 30], [150, -9, 250, 20]])
    rows = np.arange(4.0)[:, None]
    kept = foreground(Candidates(boxes, np.array([[0.9], [0.01], [0.9], [0.03]]), rows), (200, 80))
    assert kept.boxes.tolist() == [[0, 10, 50, 80], [150, 0, 200, 20]]
    assert kept.probabilities.tolist() == [[0.9], [0.03]]
    assert (kept.box_variances.tolist(), kept.class_variances) == ([[0], [3]], None)


def test_the_regressions_are_applied_as_stated():
    """One 40 x 100 box of class b, whose learned deviations are a tenth of its extents."""
    box, variances = np.array([[10.0, 20, 50, 120]]), np.array([[16.0, 100, 16, 100]])
    clusters = cluster(Candidates(box, np.array([[0.1, 0.8]]), variances, np.array([[0.01, 0.02]])))
    correlations = np.eye(4)
    correlations[0, 1] = correlations[1, 0] = 0.5
    calibration = MethodCalibration(
        edge_weights={"learned": 1},
        edge_biases=np.log([1, 1, 9, 1]).tolist(),
        class_edge_biases={"a": 5, "b": np.log(4)},
        correlations=correlations.tolist(),
        score_weights={"logit": 2},
        class_score_biases={"a": 5, "b": np.log(1 / 4)},
    )
    found = estimate(clusters, "fused", calibration, ("a", "b"), zoomed_by(2, 3), margin=0.5)
    np.testing.assert_allclose(found.outer_boxes, [[12, 30, 124, 390]])
    np.testing.assert_allclose(found.boxes, [[20, 60, 100, 360]])
    np.testing.assert_allclose(found.edge_deviations, [[16, 60, 48, 60]])
    np.testing.assert_allclose(found.box_covariances[0, 0, 1], 0.5 * 16 * 60)
    np.testing.assert_allclose(found.scores, [0.8])  # Odds of 4, squared and quartered.
    wanted = {"attenuation": 0.02, "redundancy": 1 / 12, "fused": 0.02 + 1 / 12}
    for method, variance in wanted.items():
        assert class_variances(clusters, method)[0, 1] == pytest.approx(variance)


def test_the_features_keep_the_definitions_that_stored_calibrations_were_fitted_to():
    """Four equally weighted candidates see one 40 x 20 box, with left edges 1 px to each side."""
    boxes = np.array([[-1.0, 0, 40, 20], [1, 0, 40, 20]] * 2)
    clusters = cluster(Candidates(boxes, np.tile([0.8, 0.1], (4, 1)), np.full((4, 4), 4.0)))
    edges, prior = edge_features(clusters), 0.05**2 / 4
    wanted_edges = {
        "redundancy": np.log([prior + 1 / 40**2, prior, prior, prior]),
        "extent": np.log([40, 20, 40, 20]),
        "logit": np.log([4, 4, 4, 4]),
        "learned": np.log([0.05**2, 0.1**2, 0.05**2, 0.1**2]),
    }
    for name, values in wanted_edges.items():
        np.testing.assert_allclose(edges[name][0], values)
    scores = {name: values[0] for name, values in score_features(clusters, edges).items()}
    wanted_scores = {
        "logit": np.log(4),
        "probability": 0.8,
        "redundancy": wanted_edges["redundancy"].mean(),
        "support": np.log(4),
        "disagreement": 0,
        "height": np.log(20),
        "smallness": np.log(30 / 20),
        "purity": 0.8 * np.log(8 / 9),
        "learned": wanted_edges["learned"].mean(),
    }
    assert scores == pytest.approx(wanted_scores, abs=1e-6)
