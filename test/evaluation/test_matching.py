from pathlib import Path

import numpy as np
import pytest
from support import detections_of

from udet_ros.datasets.frames import LabelledFrame, LabelSet
from udet_ros.evaluation.matching import Outcome, match, match_frames
from udet_ros.models.ssd.architecture import KITTI_CLASSES
from udet_ros.structures.annotations import Annotations

CAR, VAN, TRUCK, PEDESTRIAN, _, TRAM = range(6)
BOX, REGION = [0.0, 0, 50, 50], [100.0, 0, 200, 50]
NO_VANS_OR_TRAMS = LabelSet(meanings={"car": ("car", "van"), "truck": ("truck", "van")})


def frame_of(names, boxes, **fields):
    return LabelledFrame("", Path(), Annotations.flat(names, np.array(boxes, float)), **fields)


def test_each_label_goes_to_the_best_scoring_detection_of_its_class():
    found = detections_of([BOX] * 3, 1, [CAR, CAR, VAN], [0.5, 0.6, 0.9])
    matches = match(found, frame_of(["Car"], [BOX]), KITTI_CLASSES)
    assert matches.label_ids.tolist() == [-1, 0, -1]
    assert matches.outcomes.tolist() == [
        Outcome.DUPLICATE,
        Outcome.TRUE_POSITIVE,
        Outcome.WRONG_CLASS,
    ]


@pytest.mark.parametrize(
    ("box", "outcome"),
    [
        ([0, 0, 50, 26], Outcome.TRUE_POSITIVE),
        ([0, 0, 50, 25], Outcome.POOR_BOX),
        ([0, 0, 50, 4], Outcome.BACKGROUND),
        ([110, 0, 120, 10], Outcome.IGNORED),
        ([180, 0, 240, 50], Outcome.UNLABELLED_OBJECT),
        ([300, 0, 350, 50], Outcome.BACKGROUND),
    ],
)
def test_a_lone_detection_is_sorted_by_what_it_overlaps(box, outcome):
    frame = frame_of(["Car", "Misc"], [BOX, REGION])
    assert match(detections_of(box), frame, KITTI_CLASSES).outcomes.tolist() == [outcome]


@pytest.mark.parametrize(
    ("class_id", "outcome"),
    [
        (CAR, Outcome.TRUE_POSITIVE),
        (VAN, Outcome.TRUE_POSITIVE),
        (TRUCK, Outcome.WRONG_CLASS),
        (TRAM, Outcome.IGNORED),
    ],
)
def test_a_label_accepts_what_its_set_cannot_tell_apart(class_id, outcome):
    frame = frame_of(["car"], [BOX], dataset=NO_VANS_OR_TRAMS)
    assert match(detections_of(BOX, 1, class_id), frame, KITTI_CLASSES).outcomes == [outcome]


def test_matches_of_many_frames_keep_their_place_and_their_labels_class():
    frames = [frame_of([], []), frame_of(["car"], [BOX], dataset=NO_VANS_OR_TRAMS)]
    found = [detections_of(BOX), detections_of([REGION, [1, 2, 53, 54]], 1, [PEDESTRIAN, VAN])]
    matched = match_frames(found, frames, KITTI_CLASSES)
    assert matched.detection_ids.tolist() == [0, 2]
    assert matched.frame_ids.tolist() == [0, 1]
    assert matched.label_class_ids.tolist() == [-1, CAR]
    np.testing.assert_array_equal(matched.errors, [[np.nan] * 4, [1, 2, 3, 4]])
