"""Whatever is done to a valid file, its reader gives a result or a one-line error.

With UDET_FUZZ_SECONDS set, each keeps trying new damage for that long.
"""

import itertools
import json
import os
import random
import re
import time

import numpy as np
import pytest
from onnx_support import dense, red_image
from support import blotches, label_line, pinhole, write_kitti

from udet_ros import Detector, UdetError
from udet_ros.datasets.splits import read_split
from udet_ros.io.bag_writer import create_bag, write_drive
from udet_ros.io.camera_files import camera_lookup
from udet_ros.io.images import write_image
from udet_ros.io.sources import open_source
from udet_ros.structures.camera import Frame, Scan

TOKENS = [
    *b"nan inf -1 0 1e999 1e308 99999999999999999999 null [] {} [[1]] true ~ x".split(),
    *(b"", b"\0", b"\xff", b"\n", b'"', b": ", b"*a", b"2024-13-45", b"!!set", b"9" * 5000),
]
MATRIX = [700, 0, 128, 0, 700, 64, 0, 0, 1]
IDENTITY = "1 0 0 0 1 0 0 0 1"


def damaged(contents, rng):
    for _ in range(rng.choice([1, 1, 2, 4])):
        words = [found.span() for found in re.finditer(rb"[\w.+-]+|\[[^][]*\]", contents)]
        start = rng.randrange(len(contents) + 1)
        end = start + rng.choice([1, 4, 8, 60])
        if words and rng.random() < 0.5:
            start, end = rng.choice(words)
        part = contents[start:end]
        new = rng.choice([*[rng.choice(TOKENS)] * 3, rng.randbytes(len(part)), part * 2])
        contents = contents[:start] + new + (contents[end:] if rng.random() < 0.95 else b"")
    return contents


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        if text is None:
            write_image(root / name, blotches(32, 16))
        else:
            (root / name).write_text(text if isinstance(text, str) else json.dumps(text))
    return [root / name for name, text in files.items() if text is not None]


def kitti_set(root):
    write_kitti(root, {"train": ["000001"]})
    files = {
        "ImageSets/drives.csv": "id,raw_drive\n1,first\n",
        "training/label_2/000001.txt": label_line("Car", (1, 2, 30, 40)),
        "mix.yaml": "classes: [Car, Van, Truck, Pedestrian, Cyclist]\n"
        "sets:\n  - {path: ., weight: 2, classes: {Tram: Van, Car: [Car, Van], a + b: ignore}}\n",
    }
    return [*write(root, files), root / "ImageSets/train.txt"], labels(root / "mix.yaml")


def yolo_set(root):
    files = {
        "images/a.png": None,
        "labels/a.txt": "0 0.5 0.5 0.2 0.2\n1 0.1 0.1 0.4 0.1 0.3 0.6\n",
        "data.yaml": "path: .\ntrain: images\nnc: 2\nnames: {0: car, 1: cone}\n",
    }
    return write(root, files), labels(root)


def coco_set(root):
    picture = {"id": 1, "file_name": "a.png", "width": 32, "height": 16, "video_id": 4}
    box = {"id": 1, "image_id": 1, "category_id": 3, "bbox": [1, 2, 9, 8], "iscrowd": 0}
    file = {"images": [picture], "annotations": [box], "categories": [{"id": 3, "name": "car"}]}
    return write(root, {"a.png": None, "train.json": file}), labels(root)


def bdd100k_set(root):
    label = {"category": "car", "box2d": {"x1": 1, "y1": 2, "x2": 9, "y2": 8}}
    file = [{"name": "a-b.jpg", "labels": [label | {"attributes": {"occluded": True}}]}]
    files = {"images/100k/train/a-b.jpg": None, "labels/det_20/det_train.json": file}
    return write(root, files), labels(root)


def labels(path):
    return lambda: [len(frame.objects.boxes) for frame in read_split(path, "train").frames]


def cameras(root):
    matrix = "camera_matrix: !!opencv-matrix\n  rows: 3\n  cols: 3\n  dt: d\n  data: "
    files = {
        "ros.yaml": f"image_width: 256\nimage_height: 128\ncamera_matrix: {{data: {MATRIX}}}\n"
        "distortion_model: plumb_bob\ndistortion_coefficients: {data: [-0.1, 0, 0, 0, 0]}\n",
        "opencv.yml": f"%YAML:1.0\n---\nimage_width: 256\nimage_height: 128\n{matrix}{MATRIX}\n",
        "kalibr.yaml": "cam0:\n  camera_model: pinhole\n  intrinsics: [700, 700, 128, 64]\n"
        "  distortion_model: equi\n  distortion_coeffs: [0.1, 0, 0, 0]\n  resolution: [256, 128]\n",
        "kitti.txt": "P2: 700 0 128 4 0 700 64 0 0 0 1 0\n",
    }
    paths = write(root, files)
    return paths, lambda: [camera_lookup(path)("").model((256, 128)) for path in paths]


def drive(root):
    link, stamp = f"R: {IDENTITY}\nT: 0 0 1\n", "2011-09-26 13:04:32.345808896\n"
    files = {
        "calib_cam_to_cam.txt": f"R_rect_00: {IDENTITY}\nS_rect_02: 32 16\n"
        "P_rect_02: 70 0 16 4 0 70 8 0 0 0 1 0\n",
        "calib_velo_to_cam.txt": link,
        "calib_imu_to_velo.txt": link,
        "a_sync/image_02/data/0000000000.png": None,
        "a_sync/image_02/timestamps.txt": stamp,
        "a_sync/oxts/timestamps.txt": stamp,
        "a_sync/oxts/data/0000000000.txt": "49 8.4 112 0.01 0.02 -1.2" + " 0" * 24,
        "a_sync/velodyne_points/timestamps.txt": stamp,
        "a_sync/velodyne_points/data/0000000000.bin": "abcd" * 8,
    }
    return write(root, files), frames(root / "a_sync")


def bag(storage, metadata):
    def make(root):
        scan, camera = Scan(np.ones((2, 3)), "optical", np.eye(4)), pinhole((8, 8))
        pictures = [
            Frame(blotches(8, 8), n, "optical", name=str(n), camera=camera, ranges=scan)
            for n in (1, 2)
        ]
        with create_bag(root / "bag", storage) as writer:
            write_drive(writer, pictures, [])
        if not metadata:
            (root / "bag/metadata.yaml").unlink()
        return sorted((root / "bag").iterdir()), frames(root / "bag")

    return make


def frames(path):
    def read():
        source = open_source(path)
        found = list(source.frames())
        source.errors.check()
        return found

    return read


def onnx_description(root):
    dense(root / "a.onnx")
    text = "onnx: a.onnx\nclasses: coco\noutputs: [output0]\ntransposed: true\nmean: [0, 0, 0]\n"
    paths = write(root, {"a.yaml": text + "stride: 32\nextra_columns: 0\n"})
    return paths, lambda: Detector.load(paths[0], device="cpu")(red_image()).labels


READERS = {
    "KITTI and a mixture": kitti_set,
    "YOLO": yolo_set,
    "COCO": coco_set,
    "BDD100K": bdd100k_set,
    "cameras": cameras,
    "drive": drive,
    "MCAP": bag("mcap", metadata=True),
    "MCAP alone": bag("mcap", metadata=False),
    "sqlite3 alone": bag("sqlite3", metadata=False),
    "ONNX description": onnx_description,
}
RARE_DAMAGE = {"drive": [2461, 4630], "MCAP": [464], "sqlite3 alone": [1294]}
"""Seeds: a huge number, a focal length of 0, an empty message count and a topic with no name."""


@pytest.mark.filterwarnings("ignore:no explicit representation of timezones")
@pytest.mark.parametrize("name", READERS)
def test_a_damaged_file_gives_a_result_or_a_clear_error(tmp_path, name, caplog):
    caplog.set_level("CRITICAL")
    paths, read = READERS[name](tmp_path)
    assert read()
    deadline, refused = time.monotonic() + float(os.environ.get("UDET_FUZZ_SECONDS", "0")), 0
    seeds = itertools.takewhile(lambda n: n < 60 or time.monotonic() < deadline, itertools.count())
    for seed in itertools.chain(RARE_DAMAGE.get(name, ()), seeds):
        rng = random.Random(seed)
        path = rng.choice(paths)
        whole = path.read_bytes()
        path.write_bytes(contents := damaged(whole, rng))
        try:
            read()
        except (UdetError, OSError):
            refused += 1
        except Exception as error:
            error.add_note(f"seed {seed}, {path.name}: {contents[:600]}")
            raise
        path.write_bytes(whole)
    print(f"{name}: {refused} of {seed + 1} refused")
    assert refused > 5
