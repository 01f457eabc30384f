import tarfile
from pathlib import Path

import numpy as np
import pytest
from support import SEEDS, detections_of, random_boxes

from udet_ros.datasets.frames import LabelledFrame, LabelSet
from udet_ros.evaluation.average_precision import (
    DIFFICULTIES,
    PrecisionRecall,
    class_statistics,
    group_statistics,
    official_ap,
)
from udet_ros.io.kitti import label_files, read_annotations
from udet_ros.models.ssd.architecture import KITTI_CLASSES
from udet_ros.structures.annotations import Annotations

CAR, VAN, TRUCK, PEDESTRIAN, _, TRAM = range(6)
NO_VANS_OR_TRAMS = LabelSet(meanings={"car": ("car", "van"), "truck": ("truck", "van")})
OFFICIAL = {
    "Car": ([98.58, 95.73, 88.03], [96.48, 90.31, 87.63]),
    "Pedestrian": ([86.80, 79.09, 73.24], [84.56, 76.39, 72.44]),
    "Cyclist": ([92.52, 73.80, 71.29], [88.99, 72.70, 70.61]),
}
"""KITTI's own evaluator on Frustum-PointNet's published detections, at 40 and 11 points."""


def test_ap_is_the_official_one(data, tmp_path):
    with tarfile.open(data / "evaluator_check.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    table = official_ap(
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
        return official_ap([(labels, results)] * 50)["Car"]["moderate"]["ap40"]

    assert (ap(car, van, region), ap(car, stray), ap(stray)) == (100, 50, 0)


def box(place, height=50):
    return [100.0 * place, 0, 100 * place + 60, height]


def frame_of(names, boxes, **fields):
    return LabelledFrame("", Path(), Annotations.flat(names, np.array(boxes, float)), **fields)


def ap50(found, frame, group="vehicle"):
    return PrecisionRecall([group_statistics(found, frame, KITTI_CLASSES, group, 1000)]).area()


def test_ap50_is_the_area_under_the_interpolated_curve_of_a_whole_group():
    frame = frame_of(["Car", "Truck", "Bus", "Tram"], [box(n) for n in range(4)])
    found = detections_of([box(0), box(9), box(1), box(2)], 1, VAN, [0.9, 0.8, 0.7, 0.6])
    assert ap50(found, frame) == pytest.approx(100 * (1 + 3 / 4 + 3 / 4) / 4)
    assert np.isnan(ap50(found, frame, "person"))


@pytest.mark.parametrize(
    ("other", "expected"),
    [(box(1, 34), 100), (box(2), 100), (box(9, 34), 100), (box(9, 36), 50), (box(0), 100)],
    ids=["on a small label", "on a rider", "small", "stray", "duplicate"],
)
def test_ap50_ignores_what_is_small_or_on_a_rider(other, expected):
    frame = frame_of(["Pedestrian", "Pedestrian", "Cyclist"], [box(0), box(1, 34), box(2)])
    found = detections_of([other, box(0)], 1, PEDESTRIAN, [0.9, 0.8])
    assert ap50(found, frame, "person") == expected


def test_a_class_that_the_set_does_not_label_costs_no_precision():
    found = detections_of([box(9), box(0)], 1, [TRAM, CAR], [0.9, 0.8])
    assert ap50(found, frame_of(["car"], [box(0)], dataset=NO_VANS_OR_TRAMS)) == 100
    assert ap50(found, frame_of(["car"], [box(0)])) == 50


def test_a_van_counts_as_whichever_class_its_set_calls_it():
    found = detections_of([box(1), box(0)], 1, VAN, [0.9, 0.8])

    def ap(name, **fields):
        frame = frame_of(["car", "truck"], [box(0), box(1)], **fields)
        one = class_statistics(found, frame, KITTI_CLASSES, name, DIFFICULTIES["moderate"])
        return PrecisionRecall([one] * 50).kitti_ap()

    assert ap("Car", dataset=NO_VANS_OR_TRAMS) == ap("Truck", dataset=NO_VANS_OR_TRAMS) == 100
    assert ap("Car") == 0


@pytest.mark.parametrize("seed", SEEDS)
def test_repeats_score_as_the_repeated_frames_do(seed):
    random, statistics = np.random.default_rng(seed), []
    for _ in range(12):
        truths = random_boxes(random, 8)
        found = detections_of(truths + random.normal(0, 1.5, (8, 4)), 1, CAR, random.random(8))
        frame = frame_of(["Car"] * 6, truths[:6])
        statistics.append(
            class_statistics(found, frame, KITTI_CLASSES, "Car", DIFFICULTIES["hard"])
        )
    repeats = random.integers(3, size=12)
    weighted = PrecisionRecall(statistics)
    repeated = PrecisionRecall([statistics[index] for index in np.arange(12).repeat(repeats)])
    assert weighted.kitti_ap(repeats) == pytest.approx(repeated.kitti_ap())
    assert weighted.area(repeats) == pytest.approx(repeated.area())
    assert 0 < repeated.area() < 100
