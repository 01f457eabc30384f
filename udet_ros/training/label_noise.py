"""How far each labelled edge may lie from the truth, for the KL losses."""

import numpy as np

from udet_ros.datasets.frames import LabelledFrame
from udet_ros.structures.boxes import edge_scales
from udet_ros.training.recipe import BoxLoss
from udet_ros.utils.arrays import Floats
from udet_ros.utils.errors import UdetError

_FIXED_NOISE_M = 0.05
_NEAREST_M = 1.0

# The published heuristic counts lidar points. This adapts it to what a camera label knows.
_FLOOR_PX = 0.3
_BASE_SHARE = 0.005
_SHARE_PER_OCCLUSION_LEVEL = 0.005
_SHARE_WHEN_TRUNCATED = 0.02


def label_scales(frame: LabelledFrame, loss: BoxLoss) -> Floats:
    """Return N x 4 Laplace scales, in the frame's pixels."""
    objects = frame.objects
    if loss == "laplace_kl":
        if frame.camera is None:
            raise UdetError(
                f"the box_loss laplace_kl needs training/calib/{frame.name}.txt for the focal "
                "length; add it, or use laplace_kl_heuristic"
            )
        scales = (
            frame.camera.projection[0] * _FIXED_NOISE_M / objects.cuboids[:, 5].clip(_NEAREST_M)
        )
        return np.tile(scales[:, None], 4)
    shares = (
        _BASE_SHARE
        + _SHARE_PER_OCCLUSION_LEVEL * objects.occlusions.clip(0, 3)
        + _SHARE_WHEN_TRUNCATED * objects.truncations.clip(0, 1)
    )
    return np.asarray(_FLOOR_PX + shares[:, None] * edge_scales(objects.boxes))
