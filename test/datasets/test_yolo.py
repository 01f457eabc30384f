import numpy as np
import pytest
import yaml
from support import SEEDS, detections_of, random_boxes

from udet_ros import UdetError
from udet_ros.datasets.frames import sequences
from udet_ros.datasets.splits import check_labels, read_split
from udet_ros.datasets.yolo import write_example, write_manifest
from udet_ros.io.images import write_image

IMAGE = np.zeros((480, 800, 3), np.uint8)
BOX = "1 .5 .5 .25 .5"
NAMES = "names: [cone, car]\n"


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        if text is None:
            write_image(root / name, IMAGE)
        else:
            (root / name).write_text(text, newline="")
    return root


def usual(line=BOX, manifest="val: images/val\n" + NAMES):
    return {"images/val/a.png": None, "labels/val/a.txt": line, "data.yaml": manifest}


@pytest.mark.parametrize("seed", SEEDS)
def test_labels_read_back(tmp_path, seed):
    boxes = random_boxes(np.random.default_rng(seed), 4)
    write_manifest(tmp_path, ["cone", "no"])
    write_example(tmp_path, "a", IMAGE, detections_of(boxes, class_id=[0, 1, 1, 0]))
    write_example(tmp_path, "b", IMAGE, detections_of([]))
    split = read_split(tmp_path, "train")
    full, empty = (frame.objects for frame in split.frames)
    assert (split.classes, list(full.names)) == (("cone", "no"), ["cone", "no", "no", "cone"])
    np.testing.assert_allclose(full.boxes, boxes, atol=0.01)
    assert empty.boxes.shape == (0, 4)
    assert split.undivided
    assert yaml.safe_load((tmp_path / "data.yaml").read_text())["val"], "Ultralytics needs it"


LAYOUTS = {
    "a polygon": usual("1 .375 .25 .625 .3 .5 .75"),
    "keypoints": usual(BOX + " .5 .5 2", "val: images/val\nkpt_shape: [1, 3]\n" + NAMES),
    "an empty path": usual(manifest="path:\nval: images/val\n" + NAMES),
    "Roboflow": usual(manifest="val: ../images/val\n" + NAMES),
    "CVAT": usual(manifest="val: val.txt\n" + NAMES) | {"val.txt": "data/images/val/a.png"},
    "Windows": usual(manifest="val: val.txt\n" + NAMES) | {"val.txt": ".\\images\\val\\a.png\r\n"},
    "nc": usual(manifest="val: images/val\nnc: 2") | {"classes.txt": "cone\ncar\n"},
    "capitals": {
        "Images/a.png": None,
        "Labels/a.png.txt": BOX,
        "data.yaml": "val: Images\n" + NAMES,
    },
    "Label Studio": {"images/a.png": None, "labels/a.txt": BOX, "classes.txt": "cone\ncar"},
    "LabelImg": {"a.png": None, "a.txt": BOX, "classes.txt": "cone\ncar"},
    "Darknet": {"obj_data/a.png": None, "obj_data/a.txt": BOX, "obj.names": "cone\ncar"},
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_tools_layout_gives_the_same_label(tmp_path, layout):
    (frame,) = read_split(write(tmp_path, LAYOUTS[layout]), "val").frames
    assert frame.objects.names.tolist() == ["car"]
    np.testing.assert_allclose(frame.objects.boxes, [[300, 120, 500, 360]])


def test_classes_without_names_are_numbered(tmp_path):
    split = read_split(write(tmp_path, usual(manifest="val: images/val\nnc: 2")), "val")
    assert split.classes == ("class_0", "class_1")


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        (usual("0 40 40 9 9"), r"a\.txt:1: .*from 0 to 1"),
        (usual(BOX + " .9"), r"a\.txt:1: a label is a class"),
        (usual("5 .5 .5 .1 .1"), r"a\.txt:1: .*no class 5"),
        (usual(manifest="val: val.txt\n" + NAMES) | {"val.txt": "b.png"}, r"txt:1: .*not exist"),
        ({"images/b.png": None, "classes.txt": "car"}, "none of the 1 images has a label file"),
    ],
)
def test_what_cannot_be_read_is_named(tmp_path, files, cause):
    with pytest.raises(UdetError, match=cause):
        read_split(write(tmp_path, files), "val")


def test_images_without_labels_and_labels_without_a_class_are_counted(tmp_path, caplog):
    files = usual(f"{BOX}\n0 .1 .1 .1 .1\n0 .2 .2 .1 .1") | {"images/val/b.png": None}
    split = read_split(write(tmp_path, files), "val")
    assert "1 of 2 images have no label file" in caplog.text
    check_labels(split, ["Car"])
    assert "do not count: cone (2); map them to Car" in caplog.text
    with pytest.raises(UdetError, match=r"they are cone \(2\), car \(1\)"):
        check_labels(split, ["Tram"])


def test_neighbouring_frames_of_an_unknown_recording_stay_together(tmp_path):
    files = usual() | {f"images/val/{number}.png": None for number in range(29)}
    groups = sequences(read_split(write(tmp_path, files), "val").frames)
    assert [groups.index(group) for group in groups] == np.repeat(range(0, 30, 3), 3).tolist()
