import json

import numpy as np
import pytest
from support import SEEDS, detections_of, random_boxes

from udet_ros import UdetError
from udet_ros.datasets.splits import read_split
from udet_ros.datasets.yolo import write_example, write_manifest
from udet_ros.io.images import write_image

IMAGE = np.zeros((480, 800, 3), np.uint8)


@pytest.mark.parametrize("seed", SEEDS)
def test_yolo_labels_read_back(tmp_path, seed):
    boxes = random_boxes(np.random.default_rng(seed), 4)
    write_manifest(tmp_path, ["cone", "no"])
    write_example(tmp_path, "a", IMAGE, detections_of(boxes, class_id=[0, 1, 1, 0]))
    write_example(tmp_path, "b", IMAGE, detections_of([]))
    split = read_split(tmp_path, "train")
    full, empty = (frame.objects for frame in split.frames)
    assert (split.classes, list(full.names)) == (("cone", "no"), ["cone", "no", "no", "cone"])
    np.testing.assert_allclose(full.boxes, boxes, atol=0.01)
    assert empty.boxes.shape == (0, 4)


@pytest.mark.parametrize(
    ("line", "cause"), [("0 40 40 9 9", "from 0 to 1"), ("5 .5 .5 .1 .1", "no class 5")]
)
def test_a_bad_yolo_line_is_named(tmp_path, line, cause):
    write_manifest(tmp_path, ["cone"])
    write_example(tmp_path, "a", IMAGE, detections_of([]))
    (tmp_path / "labels/train/a.txt").write_text(line)
    with pytest.raises(UdetError, match=rf"a\.txt:1: .*{cause}"):
        read_split(tmp_path, "train")


def write_coco(root, **changes):
    for folder in ("annotations", "val2017"):
        (root / folder).mkdir()
    write_image(root / "val2017/a.jpg", IMAGE)
    box = {"image_id": 7, "category_id": 3, "bbox": [10, 20, 30, 40]}
    contents = {
        "images": [{"id": 7, "file_name": "a.jpg", "width": 800}],
        "annotations": [box | changes, box | {"iscrowd": 1}],
        "categories": [{"id": 3, "name": "Cone"}],
    }
    (root / "annotations/instances_val2017.json").write_text(json.dumps(contents))


def test_coco_in_its_own_layout(tmp_path):
    write_coco(tmp_path)
    split = read_split(tmp_path, "val")
    objects = split.frames[0].objects
    assert (split.classes, list(objects.names)) == (("Cone",), ["cone", "dontcare"])
    assert objects.boxes[0].tolist() == [10, 20, 40, 60]
    with pytest.raises(UdetError, match="'train' in its name"):
        read_split(tmp_path, "train")


@pytest.mark.parametrize(
    ("change", "cause"),
    [({"bbox": [1, 2, -3, 4]}, r"annotations\.0\.bbox"), ({"category_id": 9}, "unknown")],
)
def test_a_bad_coco_entry_is_named(tmp_path, change, cause):
    write_coco(tmp_path, **change)
    with pytest.raises(UdetError, match=cause):
        read_split(tmp_path, "val")
