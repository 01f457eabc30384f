"""Someone else's detector: its accuracy and error bars, and what our part of a frame costs."""

import tempfile
from argparse import Namespace
from collections.abc import Sequence
from contextlib import chdir
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import rivals
from benchmarks.timing import kitti_frames, race
from udet_ros import Detections, Detector, Result
from udet_ros.backends.devices import Runtime
from udet_ros.calibration.calibrate import calibrate
from udet_ros.datasets.frames import LabelledFrame
from udet_ros.datasets.splits import read_split
from udet_ros.evaluation.inference import by_dataset, spread, uncut_results
from udet_ros.evaluation.result import EvaluationResult
from udet_ros.io.images import read_image
from udet_ros.models.imported.graph import Graph
from udet_ros.settings import Settings
from udet_ros.structures.detections import MIN_PROBABILITY

_SIZE = (640, 224)
"""What `predict` makes of a KITTI frame."""
_SHOWN = ("ap50_vehicle", "ap50_person", "coverage_90", "nll_gain", "calibration_error")


def run(options: Namespace) -> None:
    """Score --onnx on --mixture, or time it alone. With neither, race a random YOLO11n."""
    if options.onnx and options.mixture:
        _accuracy(options.onnx, options.mixture, options.frames)
        return
    images = [frame.image for frame in kitti_frames(options.data)]
    if options.onnx:
        _speed(options.onnx, images, {})
        return
    model = rivals.with_candidates("yolo11n", images[0])
    predict = {"Ultralytics' predict": partial(model.predict, device="cpu", verbose=False)}
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        path = model.export(format="onnx", imgsz=_SIZE[::-1], simplify=False)
        _speed(Path(path), images, predict)


def _sets(mixture: Path, split: str, limit: int) -> dict[str, list[LabelledFrame]]:
    frames = read_split(mixture, split).frames
    return {
        name: [frames[index] for index in spread(indices, limit)]
        for name, indices in by_dataset(frames).items()
    }


def _accuracy(path: Path, mixture: Path, limit: int) -> None:
    plain, theirs = Detector.load(path, device="cpu"), rivals.exported(path)
    for_calibration = _sets(mixture, "calib", limit)
    for name, frames in _sets(mixture, "val", limit).items():
        # Each set is calibrated on its own, as a user's camera is.
        own = for_calibration[name]
        outputs = [plain.infer(read_image(frame.image)) for frame in own]
        fitted = Detector(plain.model, calibrate(plain, own, outputs, {}, remove_bias=True))
        print(f"{name}, {len(frames)} frames")
        outputs = [plain.infer(read_image(frame.image)) for frame in frames]
        results = uncut_results(plain, outputs)
        decoded = [_by_exporter(theirs, *pair) for pair in zip(frames, results, strict=True)]
        _print("the exporter's decoding", frames, decoded, _SHOWN[:2])
        _print("ours, uncalibrated", frames, results, _SHOWN)
        _print("ours, calibrated", frames, uncut_results(fitted, outputs), _SHOWN)


def _by_exporter(model: Any, frame: LabelledFrame, like: Result) -> Result:
    """Return what `predict` gives at its defaults, but for a low score cut."""
    (found,) = model.predict(read_image(frame.image), conf=MIN_PROBABILITY, verbose=False)
    table = found.boxes.data.numpy().astype(float)
    boxes, scores, class_ids = table[:, :4], table[:, 4], table[:, 5].astype(int)
    classes = np.eye(len(like.classes))[class_ids] * scores[:, None]
    unit = np.tile(np.eye(4), (len(boxes), 1, 1))
    detections = Detections(boxes, unit, boxes, scores, class_ids, classes, classes, class_ids)
    return replace(like, detections=detections)


def _print(
    title: str, frames: Sequence[LabelledFrame], results: Sequence[Result], names: Sequence[str]
) -> None:
    headline = EvaluationResult(frames, results).headline()
    print(f"  {title:<26}", *(f"{name} {headline[name]:.3f} " for name in names), flush=True)


def _speed(path: Path, images: Sequence[Any], others: dict[str, Any]) -> None:
    detector, graph = Detector.load(path, device="cpu"), Graph(path)
    spec = graph.spec(graph.size or _SIZE, graph.outputs)
    network = Runtime.for_graph(Settings(device="cpu")).compile(spec)
    timings = race(
        {"the network alone": lambda _: network.run(), "our whole frame": detector, **others},
        images,
        rounds=12,
    )
    supports = np.mean([detector.infer(image).clusters.supports.sum() for image in images])
    for name, timing in timings.items():
        print(f"{name:<28}{timing}")
    print(f"{supports:.0f} candidates a frame")
