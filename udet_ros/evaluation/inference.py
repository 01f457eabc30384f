"""Running a detector once over labelled frames."""

from collections.abc import Callable, Iterable, Sequence

from udet_ros.datasets.frames import LabelledFrame
from udet_ros.detector import Detector, RawOutput
from udet_ros.io.images import read_image
from udet_ros.utils.arrays import Image

Progress = Callable[[Sequence[LabelledFrame], str], Iterable[LabelledFrame]]
"""Passes frames through, and may show how many have gone, under a title."""


def observe_all(
    detector: Detector,
    frames: Sequence[LabelledFrame],
    progress: Progress,
    title: str,
    change: Callable[[Image], Image] = lambda image: image,
) -> list[RawOutput]:
    """Return what the network sees in each frame, after `change` has been applied to it."""
    return [detector.infer(change(read_image(frame.image))) for frame in progress(frames, title)]
