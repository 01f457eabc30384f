import tarfile
from pathlib import Path

import numpy as np
import pytest
from support import detections_of

from udet_ros.datasets.frames import LabelledFrame
from udet_ros.evaluation import metrics
from udet_ros.evaluation.average_precision import ap_table
from udet_ros.evaluation.matching import judge, match
from udet_ros.evaluation.metrics import calibration_error, rejection
from udet_ros.io.kitti import label_files, read_annotations
from udet_ros.models.ssd.architecture import KITTI_CLASSES
from udet_ros.structures.annotations import Annotations

OFFICIAL = {
    "Car": ([98.58, 95.73, 88.03], [96.48, 90.31, 87.63]),
    "Pedestrian": ([86.80, 79.09, 73.24], [84.56, 76.39, 72.44]),
    "Cyclist": ([92.52, 73.80, 71.29], [88.99, 72.70, 70.61]),
}
"""KITTI's own evaluator on Frustum-PointNet's published detections, at 40 and 11 points."""


def test_ap_is_the_official_one(data, tmp_path):
    with tarfile.open(data / "evaluator_check.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    table = ap_table(
        [
            (
                read_annotations(tmp_path / "label_2" / path.name),
                read_annotations(path, scored=True),
            )
            for path in label_files(tmp_path / "results")
        ]
    )
    for name, official in OFFICIAL.items():
        ours = [[cell[key] for cell in table[name].values()] for key in ("ap40", "ap11")]
        np.testing.assert_allclose(ours, official, atol=0.01)


def test_neighbours_and_dont_care_regions_cost_no_precision():
    car, van, region, stray = ([100.0 * n, 0, 100 * n + 60, 50] for n in range(4))
    labels = Annotations.flat(["Car", "Van", "DontCare"], np.array([car, van, region]))

    def ap(*boxes):
        results = Annotations.flat(
            ["Car"] * len(boxes), np.array(boxes), np.arange(len(boxes)) + 1.0
        )
        return ap_table([(labels, results)] * 50)["Car"]["moderate"]["ap40"]

    assert (ap(car, van, region), ap(car, stray), ap(stray)) == (100, 50, 0)


def test_each_label_goes_to_one_detection_of_its_class():
    box, region = [0.0, 0, 50, 50], [100.0, 0, 200, 50]
    labels = Annotations.flat(["Car", "Misc"], np.array([box, region]))
    found = detections_of([box, box, box, [110, 0, 150, 50]], 1, [0, 0, 1, 0], [0.5, 0.6, 0.9, 0.9])
    matches = match(found, KITTI_CLASSES, labels)
    assert matches.labels.tolist() == [-1, 0, -1, -1]
    assert matches.judged.tolist() == [True, True, True, False]


def simulated(claimed=1.0, score_shift=0.0):
    random, frames, found = np.random.default_rng(0), [], []
    boxes = np.array([0.0, 0, 100, 100]) + 200 * np.arange(30)[:, None]
    for _ in range(100):
        deviations, scores = random.uniform(0.5, 4, 30), random.uniform(0.2, 1, 30)
        real = boxes[random.random(30) < scores - score_shift]
        frames.append(LabelledFrame("", Path(), Annotations.flat(["Car"] * len(real), real)))
        noisy = boxes + random.normal(0, deviations[:, None], (30, 4))
        found.append(detections_of(noisy, claimed * deviations, 0, scores))
    return judge(frames, found, KITTI_CLASSES)


def test_a_true_gaussian_scores_as_theory_says():
    hits = simulated().hits
    figures = metrics.box_figures(hits)
    assert figures["coverage_90"] == pytest.approx(0.9, abs=0.01)
    assert figures["mahalanobis"] == pytest.approx(4, abs=0.2)
    entropy = np.log(2 * np.pi * np.e * hits.covariances[:, 0, 0]).mean() / 2
    assert figures["nll"] == pytest.approx(entropy, abs=0.03)
    assert figures["nll"] < figures["size_only_nll"] - 0.1
    assert figures["energy"] < figures["size_only_energy"]


@pytest.mark.parametrize("claimed", [0.5, 2])
def test_wrong_error_bars_score_worse(claimed):
    true, wrong = (metrics.box_figures(simulated(scale).hits) for scale in (1, claimed))
    assert wrong["nll"] > true["nll"]
    assert wrong["energy"] > true["energy"]


def test_calibration_error_measures_overconfidence():
    assert calibration_error(simulated()) < 0.03
    assert calibration_error(simulated(score_shift=0.15)) == pytest.approx(0.15, abs=0.03)


def test_rejection_never_loses_more_than_its_share_of_true_positives():
    confidences = np.concatenate([np.arange(200.0), [-1, 2.5, 3, 50]])
    assert rejection(confidences, np.arange(204) < 200) == 0.5
