"""The split of a frame's time, the price of uncertainty, and that of the scene."""

from argparse import Namespace
from dataclasses import replace
from typing import Any

import numpy as np

from benchmarks.inputs import crowd
from benchmarks.timing import DRIVE, kitti_frames, race
from udet_ros import Detector
from udet_ros.io.sources import open_source
from udet_ros.models.ssd.engine import InferenceEngine
from udet_ros.models.ssd.file import Model
from udet_ros.pipeline import Pipeline
from udet_ros.settings import Settings
from udet_ros.structures.camera import Scan
from udet_ros.uncertainty.redundancy import foreground, nms
from udet_ros.utils.arrays import Image

_OBJECTS, _POINTS = 20, 120_000


def without_variances(model: Model) -> Model:
    """Return the same network with its variance outputs cut off."""
    logits = len(model.classes) + 1
    rows = [*range(logits), *range(2 * logits, 2 * logits + 4)]
    weights = {
        name: value.reshape(2 * logits + 8, -1)[rows].reshape(-1, *value.shape[1:])
        if name.startswith("heads.")
        else value
        for name, value in model.weights.items()
    }
    architecture = dict(model.header.architecture) | {"variances": False}
    return Model(model.updated(architecture=architecture, calibration={}).header, weights)


def run(options: Namespace) -> None:
    """Time each stage on its own."""
    frames, model, settings = kitti_frames(options.data), Model.load(), Settings(device="cpu")
    images = [frame.image for frame in frames]
    detector = Detector.of(model, settings)
    bare = InferenceEngine(without_variances(model), settings)

    def plain(image: Image) -> Any:
        """An ordinary SSD's frame: the network, a score cut and suppression."""
        output = bare(image)
        boxes, probabilities, *_ = foreground(output.candidates, output.letterbox.content_size)
        return boxes[nms(boxes, probabilities.max(axis=1))]

    stages: dict[str, Any] = {
        "whole frame": detector,
        "without uncertainty": plain,
        "scale and inference module": detector.model,
        "... and clustering": detector.infer,
    }
    timings = race(stages, images, rounds=12)
    seen = [detector.infer(image) for image in images]
    timings |= race({"calibration, heatmap, trust": detector.postprocess}, seen, rounds=2)

    result = detector(crowd(options.data, 8, 3))
    result = replace(result, detections=result.detections[:_OBJECTS])
    pipeline, stamps = Pipeline(detector), iter(range(10**8, 10**18, 10**8))
    frame = next(frame for frame in open_source(options.data / DRIVE).frames() if frame.pose)
    points = np.random.default_rng(0).uniform((-40, -2, -40), (40, 2, 40), (_POINTS, 3))
    scan = Scan(points.astype(np.float32), "", np.eye(4))

    def scene(ranges: Scan | None) -> Any:
        later = replace(frame, stamp=next(stamps), ranges=ranges)
        return pipeline.build_scene(later, result).situation.keep_out()

    title = f"positions to keep_out of {len(result.detections)}"
    timings |= race({title: lambda _: scene(None), f"... with {_POINTS} points": scene}, [scan], 4)
    for name, timing in timings.items():
        print(f"{name:<32}{timing}")
    price = timings["whole frame"].median / timings["without uncertainty"].median - 1
    print(f"uncertainty adds {price:.1%}")
