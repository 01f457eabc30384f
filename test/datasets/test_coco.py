import json

import numpy as np
import PIL.Image
import pytest

from udet_ros import UdetError
from udet_ros.datasets.splits import read_split
from udet_ros.io.images import read_image

PICTURE = {"id": 7, "file_name": "a.jpg", "width": 800, "height": 480}
CONE = {"id": 3, "name": "Cone"}


def write_coco(root, orientation=1, bbox=(600, 20, 80, 40), **changes):
    """The stored picture is 800 x 480, with a white box at 600, 20."""
    for folder in ("annotations", "val2017"):
        (root / folder).mkdir()
    pixels, tags = np.zeros((480, 800, 3), np.uint8), PIL.Image.Exif()
    pixels[20:60, 600:680], tags[0x0112] = 255, orientation
    PIL.Image.fromarray(pixels).save(root / "val2017/a.jpg", exif=tags)
    box = {"image_id": 7, "category_id": 3, "bbox": bbox}
    contents = {
        "images": [PICTURE],
        "annotations": [box, box | {"iscrowd": 1}],
        "categories": [CONE],
    }
    (root / "annotations/instances_val2017.json").write_text(json.dumps(contents | changes))
    return root


def test_its_own_layout(tmp_path):
    split = read_split(write_coco(tmp_path), "val")
    objects = split.frames[0].objects
    assert (split.classes, list(objects.names)) == (("Cone",), ["cone", "dontcare"])
    assert objects.boxes[0].tolist() == [600, 20, 680, 60]
    with pytest.raises(UdetError, match="'train' in its name"):
        read_split(tmp_path, "train")


@pytest.mark.parametrize(
    "changes",
    [
        {"images": [PICTURE | {"file_name": "..\\media\\upload\\4\\a.jpg"}]},
        {"images": [PICTURE | {"width": 1600, "height": 960}], "bbox": (1200, 40, 160, 80)},
        {"images": [PICTURE | {"width": 480, "height": 800}]},
        {"images": [PICTURE | {"width": 0, "height": None}]},
        {
            "categories": [
                {"id": 0, "name": "things", "supercategory": "none"},
                CONE | {"supercategory": "things"},
            ]
        },
        *({"orientation": orientation} for orientation in (5, 6, 7, 8)),
    ],
)
def test_boxes_lie_on_their_objects_in_the_decoded_image(tmp_path, changes):
    split = read_split(write_coco(tmp_path, **changes), "val")
    (frame,) = split.frames
    rows, columns = np.nonzero(read_image(frame.image)[..., 0] > 127)
    white = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
    assert (split.classes, frame.objects.boxes[0].tolist()) == (("Cone",), white)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"bbox": [1, 2, -3, 4]}, r"annotations\.0\.bbox"),
        ({"categories": [CONE | {"id": 9}]}, "unknown category"),
        ({"categories": [CONE, CONE | {"name": "Car"}]}, "category id 3 2 times"),
        ({"images": [PICTURE] * 2}, "image id 7 2 times"),
        ({"images": [PICTURE, PICTURE | {"id": 8}]}, r"a\.jpg 2 times"),
        ({"images": [PICTURE | {"width": 1600, "height": 960}]}, "800x480.*1600x960.*fit both"),
    ],
)
def test_a_bad_or_ambiguous_entry_is_named(tmp_path, changes, cause):
    with pytest.raises(UdetError, match=cause):
        read_split(write_coco(tmp_path, **changes), "val")
