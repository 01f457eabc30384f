"""Other image sizes, and contents from empty to crowded."""

from argparse import Namespace
from pathlib import Path

import cv2
import numpy as np

from benchmarks.timing import kitti_frames, race
from udet_ros import Detector
from udet_ros.utils.arrays import Image


def crowd(data: Path, columns: int, rows: int) -> Image:
    """Tile a KITTI-sized frame with a picture of a van."""
    van = kitti_frames(data)[0].image[152:302, 280:470]
    return cv2.resize(np.tile(van, (rows, columns, 1)), (1242, 375), interpolation=cv2.INTER_AREA)


def run(options: Namespace) -> None:
    """Race YOLO26n, in both precisions, at the input size that we choose."""
    from benchmarks import rivals

    images, detector = [frame.image for frame in kitti_frames(options.data, 7)], Detector.load()
    cases = {
        "typical": images,
        "empty road": [cv2.resize(images[0][290:, 400:750], (1242, 375))],
        "200 objects": [crowd(options.data, 25, 8)],
        "pure noise": [np.random.default_rng(0).integers(256, size=(375, 1242, 3), dtype=np.uint8)],
    }
    for size in ((640, 480), (1920, 1080), (3840, 2160)):
        cases["{}x{}".format(*size)] = [cv2.resize(image, size) for image in images]
    peers, shape = {}, ()
    for name, inputs in cases.items():
        if inputs[0].shape != shape:
            peers, shape = rivals.on_openvino("YOLO26n", inputs[0]), inputs[0].shape
        ours, *others = race({"ours": detector, **peers}, inputs, rounds=3).values()
        best, found = min(others).median, len(detector(inputs[0]).detections)
        print(
            f"{name:<12}{ours}  {found:4} found  YOLO26n {best:6.2f} ms, {best / ours.median:.2f} x"
        )
