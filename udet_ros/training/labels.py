"""What a label tells the loss: the classes that it may stand for, and the noise of its edges."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from udet_ros.datasets.frames import LabelledFrame, LabelSet
from udet_ros.structures.boxes import edge_scales
from udet_ros.training.recipe import BoxLoss
from udet_ros.utils.arrays import Bools, Floats, Ints
from udet_ros.utils.errors import UdetError

_FIXED_NOISE_M = 0.05
_NEAREST_M = 1.0
# The published heuristic counts lidar points. This adapts it to what a camera label knows.
_NOISE_FLOOR_PX = 0.3
_NOISE_SHARE = 0.005
_NOISE_SHARE_PER_OCCLUSION_LEVEL = 0.005
_NOISE_SHARE_WHEN_TRUNCATED = 0.02


class Labels(NamedTuple):
    """G boxes, for a model of C classes."""

    boxes: Floats
    """G x 4 corners in pixels."""
    scales: Floats
    """G x 4: the label noise of each edge, in pixels."""
    likelihoods: Floats
    """G x (C + 1): P(this label | class), background last. All zero for a region to ignore."""

    @property
    def is_object(self) -> Bools:
        """Mark the boxes to learn from."""
        return np.asarray(self.likelihoods.any(axis=1))

    def ignoring(self, marks: Bools) -> "Labels":
        """Return the labels with the marked objects turned into regions to ignore."""
        return self._replace(likelihoods=self.likelihoods * ~marks[:, None])


def label_likelihoods(dataset: LabelSet, names: Sequence[str], classes: Sequence[str]) -> Floats:
    """Return G x (C + 1) values of P(label | class), background last.

    A class that the set labels in several ways is shared equally among them. If vans are labelled
    car or truck, P(car | Van) = 1/2, so answering Van to every vehicle is not free.
    """
    ways = _ways_to_label(dataset, tuple(classes))
    return np.pad(dataset.accepts(names, classes) / np.maximum(ways, 1), ((0, 0), (0, 1)))


def label_scales(frame: LabelledFrame, loss: BoxLoss) -> Floats:
    """Return how far each edge may lie from the truth: G x 4 Laplace scales, in the frame's pixels.

    For `laplace_kl` that is focal length * 5 cm / depth. Otherwise it is a floor, plus a share of
    the box that grows with occlusion and truncation.
    """
    objects = frame.objects
    if loss == "laplace_kl":
        if frame.camera is None:
            raise UdetError(
                f"the box_loss laplace_kl needs training/calib/{frame.name}.txt for the focal "
                "length; add it, or use laplace_kl_heuristic"
            )
        depths = objects.cuboids[:, 5].clip(_NEAREST_M)
        return np.tile(frame.camera.projection[0] * _FIXED_NOISE_M / depths[:, None], 4)
    shares = (
        _NOISE_SHARE
        + _NOISE_SHARE_PER_OCCLUSION_LEVEL * objects.occlusions.clip(0, 3)
        + _NOISE_SHARE_WHEN_TRUNCATED * objects.truncations.clip(0, 1)
    )
    return np.asarray(_NOISE_FLOOR_PX + shares[:, None] * edge_scales(objects.boxes))


@cache
def _ways_to_label(dataset: LabelSet, classes: tuple[str, ...]) -> Ints:
    return np.asarray(dataset.accepts(dataset.meanings or classes, classes).sum(axis=0))


@cache
def unlabelled(dataset: LabelSet, classes: tuple[str, ...]) -> Bools:
    """Return C + 1 marks of what may have no label: classes the set lacks, and background."""
    return np.append(~dataset.labels(classes), True)
