"""Running a detector over labelled frames. Each frame is inferred once, for every method."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from udet_ros.datasets.frames import LabelledFrame
from udet_ros.detector import Detector, RawOutput
from udet_ros.io.images import read_image
from udet_ros.structures.detections import Result
from udet_ros.utils.arrays import Image

type Progress = Callable[[Sequence[LabelledFrame], str], Iterable[LabelledFrame]]
"""Passes frames through, and may show how many have gone, under a title."""


def by_dataset(frames: Sequence[LabelledFrame]) -> dict[str, list[int]]:
    """Return the indices of each data set's frames, by the set's name."""
    indices: dict[str, list[int]] = {}
    for index, frame in enumerate(frames):
        indices.setdefault(frame.dataset.name, []).append(index)
    return indices


def spread[Item](items: Sequence[Item], limit: int) -> list[Item]:
    """Return at most `limit` of the items, evenly spaced."""
    count = min(len(items), limit)
    return [items[index * len(items) // count] for index in range(count)]


def read_images(frames: Sequence[LabelledFrame], progress: Progress, title: str) -> Iterator[Image]:
    """Yield each frame's image."""
    for frame in progress(frames, title):
        yield read_image(frame.image)


def uncut_results(detector: Detector, outputs: Iterable[RawOutput]) -> list[Result]:
    """Postprocess with no score cut. The maps are left out, since they would fill the memory."""
    uncut = detector.tuned(min_score=0)
    return [replace(uncut.postprocess(output), heatmap=None, miss_map=None) for output in outputs]


def infer_frames(
    detector: Detector, frames: Sequence[LabelledFrame], progress: Progress
) -> list[RawOutput]:
    """Return each frame's output before calibration."""
    return list(map(detector.infer, read_images(frames, progress, detector.model.backend)))
