import json

import numpy as np
import pytest
from support import write_kitti

from udet_ros import UdetError
from udet_ros.datasets.splits import read_split
from udet_ros.io.images import write_image
from udet_ros.utils.files import SHARE


def label(category, *corners, **attributes):
    box = dict(zip(("x1", "y1", "x2", "y2"), corners, strict=True))
    return {"category": category, "box2d": box, "attributes": attributes}


def write_bdd100k(root, split, frames, file="labels/det_20/det_{}.json"):
    (root / "images/100k" / split).mkdir(parents=True)
    for name in frames:
        write_image(root / "images/100k" / split / name, np.zeros((72, 128, 3), np.uint8))
    path = root / file.format(split)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps([{"name": name, "labels": of} for name, of in frames.items()]))


@pytest.fixture
def road(tmp_path):
    """The shipped mixture, over one frame of each set."""
    write_kitti(tmp_path / "kitti", {"train": ["1"], "val": ["2"]})
    labels = [
        label("car", 0, 0, 20, 10, occluded=True),
        label("rider", 30, 5, 40, 25),
        label("bicycle", 28, 15, 42, 35),
        label("bicycle", 60, 15, 72, 35),
        label("rider", 100, 5, 110, 25),
        label("pedestrian", 80, 5, 90, 25, crowd=True),
        label("traffic sign", 1, 1, 5, 5),
        {"category": "lane", "poly2d": []},
    ]
    write_bdd100k(tmp_path / "bdd100k", "train", {"ab-01.jpg": labels, "cd-01.jpg": None})
    (tmp_path / "road.yaml").write_text((SHARE / "config/road.yaml").read_text())
    return tmp_path / "road.yaml"


def test_a_rider_and_their_bike_are_one_object(road):
    objects = read_split(road, "train").frames[1].objects
    assert objects.names.tolist() == ["car", "cyclist", "dontcare", "dontcare"]
    assert objects.boxes[:3].tolist() == [[0, 0, 20, 10], [28, 5, 42, 35], [100, 5, 110, 25]]
    assert objects.occlusions.tolist() == [1, 0, 0, 0]


def test_each_set_says_what_its_labels_may_be(road):
    split = read_split(road, "train")
    kitti, bdd100k = (frame.dataset for frame in split.frames[:2])
    classes = np.array(split.classes)
    assert (kitti.name, kitti.weight, bdd100k.name, bdd100k.weight) == ("kitti", 1, "bdd100k", 3)
    assert classes[~kitti.labels(split.classes)].tolist() == ["Motorcycle"]
    assert classes[kitti.accepts(["car"], split.classes)[0]].tolist() == ["Car"]
    assert classes[bdd100k.accepts(["car"], split.classes)[0]].tolist() == ["Car", "Van"]


def test_a_set_without_the_split_is_left_out_aloud(road, caplog):
    assert [frame.name for frame in read_split(road, "val").frames] == ["2"]
    assert "goes without bdd100k" in caplog.text


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("person: Pedestrian", "person: Walker", "person must map to"),
        ("      person: Pedestrian\n", "", "the label 'person' is not a class"),
        ("path: kitti", "path: kiti", "no data set at .*kiti"),
        ("path: bdd100k", "path: kitti", "two sets are called 'kitti'"),
        ("weight: 3", "weight: 0", "weight"),
        ("weight: 3", "wieght: 3", "wieght"),
    ],
)
def test_a_mistake_in_a_mixture_is_named(road, old, new, cause):
    road.write_text(road.read_text().replace(old, new))
    with pytest.raises(UdetError, match=cause):
        read_split(road, "train")


def test_bdd100ks_validation_rides_are_shared_between_calib_and_val(tmp_path):
    frames = {f"{ride:08x}-{clip}.jpg": [] for ride in range(20) for clip in "ab"}
    write_bdd100k(tmp_path, "val", frames, "labels/bdd100k_labels_images_{}.json")
    calib, val = (read_split(tmp_path, name) for name in ("calib", "val"))
    assert len(calib.frames) + len(val.frames) == 40
    assert min(len(calib.drives), len(val.drives)) >= 5
    assert not set(calib.drives) & set(val.drives)
