"""A KITTI frame in host memory to boxes in host memory: ours with covariances and the heatmap."""

from argparse import Namespace
from collections.abc import Callable
from functools import partial

import psutil

from benchmarks import rivals
from benchmarks.timing import kitti_frames, race
from udet_ros import Detector
from udet_ros.utils.arrays import Image


def run(options: Namespace) -> None:
    """Race every rival on the CPU."""
    images = [frame.image for frame in kitti_frames(options.data)]
    field: dict[str, Callable[[Image], object]] = {}
    for model, precision in (("default", "auto"), ("default", "float32"), ("large", "auto")):
        detector = Detector.load(model, device="cpu", precision=precision)
        field[f"udet_ros {model}, {detector.model.backend}"] = detector
    for name in rivals.NETWORKS:
        field |= rivals.on_openvino(name, images[0])
    field["YOLO26n, predict at 384x1248"] = rivals.as_shipped(images[0], (384, 1248))
    field["YOLO26n, predict at 640"] = rivals.as_shipped(images[0], 640)
    growth = {name: _growth(partial(rival, images[0])) for name, rival in field.items()}
    timings = race(field, images, rounds=6)
    ours = next(iter(timings.values())).median
    for name, timing in timings.items():
        ratio = timing.median / ours
        print(f"{name:<44}{timing}  {ratio:6.2f} x ours  first frame {growth[name]:+5.0f} MB")


def _growth(step: Callable[[], object]) -> float:
    before = psutil.Process().memory_info().rss
    step()
    return (psutil.Process().memory_info().rss - before) / 1e6
