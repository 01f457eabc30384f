"""Builders that several tests share."""

import sys
from functools import cache

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from udet_ros import Detections, Result
from udet_ros.cli.main import run
from udet_ros.io.images import write_image
from udet_ros.models.ssd.architecture import KITTI_CLASSES, Architecture
from udet_ros.models.ssd.file import Header, Model
from udet_ros.scene.localization import Positions
from udet_ros.structures.boxes import ious
from udet_ros.structures.camera import CameraInfo

SEEDS = range(5)
CLASSES = (*KITTI_CLASSES, "Bus", "Motorcycle")
KITTI_SIZE = (1242, 375)
TINY = [
    "--set=pretrained=false",
    "--set=crop_height=128",
    "--set=crop_width=128",
    "--set=batch_size=2",
]

needs_onnxruntime = pytest.mark.skipif(
    sys.version_info >= (3, 15), reason="ONNX Runtime has no build for this Python"
)


def udet(*arguments):
    return run([str(argument) for argument in arguments])


@cache
def tiny_model(**fields):
    """Return an untrained two-class model with every output, which is quick to compile."""
    import torch

    from udet_ros.models.ssd.network import Network, as_numpy

    tiny = {"classes": ("a", "b"), "backbone": "test_resnet", "skipped": (), "width": 8}
    architecture = Architecture(**tiny | {"maps": True} | fields)
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.manual_seed(0)
        network = Network(architecture)
        # Make the outputs vary with the image, as a trained network's do.
        for name, layer in network.named_modules():
            if isinstance(layer, torch.nn.BatchNorm2d):
                layer.momentum = 1
            elif isinstance(layer, torch.nn.Conv2d) and "head" in name:
                layer.weight *= 30
        network(torch.from_numpy(blotches(256, 256))[None].permute(0, 3, 1, 2).float())
    return Model(Header(architecture=architecture), as_numpy(network.state_dict()))


def blotches(width, height, seed=0):
    """Return a BGR image of random coloured squares."""
    squares = np.random.default_rng(seed).integers(256, size=(height, width, 3), dtype=np.uint8)
    return squares.repeat(8, axis=0)[:height].repeat(8, axis=1)[:, :width].copy()


def pinhole(size=KITTI_SIZE, focal=720.0):
    matrix = np.array([[focal, 0, size[0] / 2], [0, focal, size[1] / 2], [0, 0, 1]])
    projection = np.column_stack([matrix, np.zeros(3)])
    return CameraInfo(size, tuple(projection.ravel().tolist()), tuple(matrix.ravel().tolist()))


def random_boxes(random, count, width=640, height=320):
    low = random.uniform(0, (width - 10, height - 10), (count, 2))
    return np.hstack([low, low + random.uniform(4, 150, (count, 2))])


def detections_of(boxes, deviation=1.0, class_id=0, score=0.9):
    boxes = np.array(boxes, float).reshape(-1, 4)
    count = len(boxes)
    class_ids = np.broadcast_to(class_id, count).copy()
    scores = np.broadcast_to(score, count).astype(float)
    return Detections(
        boxes=boxes,
        box_covariances=np.eye(4) * np.broadcast_to(deviation, count)[:, None, None] ** 2,
        outer_boxes=boxes + 3 * np.outer(np.broadcast_to(deviation, count), [-1, -1, 1, 1]),
        scores=scores,
        class_ids=class_ids,
        class_probabilities=np.eye(len(CLASSES))[class_ids] * scores[:, None],
        class_variances=np.full((count, len(CLASSES)), 0.01),
        supports=np.ones(count, int),
    )


def result_of(detections, size=KITTI_SIZE, state="ok"):
    heatmap = np.zeros((-(-size[1] // 4), -(-size[0] // 4)), np.float32)
    return Result(
        detections,
        heatmap,
        heatmap + 0.125,
        size,
        CLASSES,
        "fused",
        True,
        0.99,
        True,
        0.9,
        state,
    )


def counterparts(reference, other, min_score=0.6):
    """Return the sure detections of `reference`, and those of `other` that overlap them most."""
    sure = reference[reference.scores >= min_score]
    assert len(sure)
    return sure, other[ious(sure.boxes, other.boxes).argmax(axis=1)]


def label_line(name, box, truncation=0, occlusion=0):
    corners = " ".join(map(str, box))
    return f"{name} {truncation} {occlusion} 0 {corners} 1.5 1.6 3.9 1.0 1.6 20.0 -1.5"


def write_kitti(root, splits, suffix=".png"):
    """Write frames that each show one bright Car, for lists of names by split."""
    for part in ("ImageSets", "training/image_2", "training/label_2", "training/calib"):
        (root / part).mkdir(parents=True)
    for split, names in splits.items():
        (root / f"ImageSets/{split}.txt").write_text("\n".join(names))
        for name in names:
            random = np.random.default_rng(int(name))
            image = random.integers(90, size=(128, 256, 3), dtype=np.uint8)
            left, top = random.integers(10, (170, 60))
            image[top : top + 45, left : left + 70] = 230
            write_image(root / f"training/image_2/{name}{suffix}", image)
            line = label_line("Car", (left, top, left + 70, top + 45))
            (root / f"training/label_2/{name}.txt").write_text(line + "\n")
            projection = " ".join(map(str, pinhole((256, 128)).projection))
            (root / f"training/calib/{name}.txt").write_text(f"P2: {projection}\n")
    return root


def positions_of(centres, covariance):
    centres = np.array(centres, float).reshape(-1, 3)
    count = len(centres)
    return Positions(
        valid=np.ones(count, bool),
        centres=centres,
        covariances=np.broadcast_to(covariance, (count, 3, 3)).copy(),
        sizes=np.tile([1.7, 1.5, 4.0], (count, 1)),
        ranged=np.zeros(count, bool),
        bearings=np.full((count, 2), np.nan),
    )


def cuboid_corners(x, z, yaw=0.0, sides=(1.63, 1.53, 3.9), camera_height=1.65):
    """Return 8 x 3 corners, in a level frame, of a car that is turned `yaw` from the z axis."""
    corners = (np.array(list(np.ndindex(2, 2, 2))) - 0.5) * sides
    return Rotation.from_euler("y", yaw).apply(corners) + np.array(
        [x, camera_height - sides[1] / 2, z]
    )


def box_of(corners, size=KITTI_SIZE):
    """Return the box of points in `pinhole`'s optical frame, as far as the image reaches."""
    pixels = 720 * corners[:, :2] / corners[:, 2:].clip(0.1) + np.divide(size, 2) + 0.5
    return np.concatenate([pixels.min(axis=0), pixels.max(axis=0)]).clip(0, size * 2)
