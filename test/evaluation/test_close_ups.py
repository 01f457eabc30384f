import numpy as np
import pytest
from support import SEEDS, detections_of, result_of

from udet_ros.datasets.splits import read_split
from udet_ros.evaluation.close_ups import choose_subject, is_found, magnify
from udet_ros.io.images import read_image
from udet_ros.structures.annotations import Annotations


def test_the_subject_is_the_tallest_that_is_whole_and_in_plain_view():
    objects = [
        ("Car", [0, 10, 90, 190]),  # Cut off.
        ("Truck", [100, 10, 200, 150]),  # Behind the pedestrian.
        ("Pedestrian", [120, 40, 160, 180]),
        ("Van", [220, 50, 300, 130]),
        ("Car", [310, 50, 390, 110]),
    ]
    names, boxes = zip(*objects, strict=True)
    labels = Annotations.flat(names, np.array(boxes, float))
    assert choose_subject(labels, "vehicle", (400, 200)).tolist() == boxes[3]
    assert choose_subject(labels, "person", (400, 200)).tolist() == boxes[2]
    assert choose_subject(labels, "vehicle", (400, 1000)) is None


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("group", ["vehicle", "person"])
def test_the_magnified_box_overflows_the_view_and_still_fits_the_object(group, seed):
    image = np.zeros((200, 600, 3), np.uint8)
    image[60:140, 250:310] = 255
    view, box = magnify(image, np.array([250.0, 60, 310, 140]), group, np.random.default_rng(seed))
    rows, columns = np.nonzero(view[..., 0] > 127)
    seen = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
    np.testing.assert_allclose(box, seen, atol=1)
    assert (box[1] == 0, box[3]) == (group == "vehicle", 200)


@pytest.mark.parametrize(
    ("class_id", "score", "right", "found"),
    [(2, 0.3, 100, True), (2, 0.29, 100, False), (3, 0.9, 100, False), (0, 0.9, 50, False)],
)
def test_found_needs_the_group_the_score_and_the_overlap(class_id, score, right, found):
    result = result_of(detections_of([0, 0, right, 100], 1, class_id, score))
    assert is_found(result, np.array([0.0, 0, 100, 100]), "vehicle") == found


def test_the_bundled_model_finds_vehicles_that_overflow_the_view(detector, data):
    random, found = np.random.default_rng(0), []
    for frame in read_split(data / "kitti", "calib").frames[::4]:
        image = read_image(frame.image)
        if (box := choose_subject(frame.objects, "vehicle", image.shape[1::-1])) is not None:
            view, magnified = magnify(image, box, "vehicle", random)
            found.append(is_found(detector(view), magnified, "vehicle"))
    assert np.mean(found) >= 0.9
