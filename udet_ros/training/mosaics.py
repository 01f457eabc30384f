"""Training samples: mosaics of crops from several frames, most of them around an object."""

from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from udet_ros.arrays import Floats, Image, Ints
from udet_ros.boxes import areas, edge_scales
from udet_ros.errors import UdetError
from udet_ros.io.images import read_image
from udet_ros.io.labelled import LabelledFrame
from udet_ros.model.architecture import GREY
from udet_ros.training.label_noise import label_scales
from udet_ros.training.photometry import degrade, recolour
from udet_ros.training.recipe import Recipe

IGNORED = -1
"""The class of a region that is neither an object to learn nor background."""

_ZOOM = (0.6, 1.7)
_AROUND_OBJECT = 0.75
_MIN_VISIBLE = 0.3
_MIN_SIDE_PX = 4
_cached_image = lru_cache(maxsize=1500)(read_image)  # 2 GB of KITTI frames.


class Labels(NamedTuple):
    """The G boxes of one mosaic."""

    boxes: Tensor
    """G x 4 corners in pixels."""
    scales: Tensor
    """G x 4: the label noise of each edge, in pixels."""
    classes: Tensor
    """G class indices, or `IGNORED`."""


class Sample(NamedTuple):
    """One mosaic."""

    image: Tensor
    """H x W x 3 uint8, BGR."""
    labels: Labels


class Mosaics(Dataset[Sample]):
    """An endless set in which sample i depends only on i and the seed, so resuming is exact."""

    def __init__(self, frames: Sequence[LabelledFrame], recipe: Recipe) -> None:
        self._frames, self._recipe = frames, recipe
        names = recipe.architecture.classes
        index = {name.lower(): number for number, name in enumerate(names)}
        self._classes = [
            np.array([index.get(name, IGNORED) for name in frame.objects.names], dtype=np.int64)
            for frame in frames
        ]
        self._scales = [label_scales(frame, recipe.box_loss) for frame in frames]
        self._objects = [
            (frame, int(number))
            for frame, classes in enumerate(self._classes)
            for number in np.flatnonzero(classes != IGNORED)
        ]
        if not self._objects:
            raise UdetError(f"the training labels hold no object of {', '.join(names)}")
        # Frames of one drive resemble each other. The square root lifts rare classes and short
        # drives without repeating their few objects until they are memorised.
        groups = [(frames[f].drive, self._classes[f][number]) for f, number in self._objects]
        group_sizes = Counter(groups)
        weights = np.array([group_sizes[group] for group in groups]) ** -0.5
        self._chances = weights / weights.sum()

    def __getitem__(self, index: int) -> Sample:
        random = np.random.default_rng([self._recipe.seed, index])
        canvas = np.empty((self._recipe.crop_height, self._recipe.crop_width, 3), np.uint8)
        parts = []
        for left, top, right, bottom in self._layout(random):
            tile, boxes, scales, classes = self._tile(right - left, bottom - top, random)
            canvas[top:bottom, left:right] = recolour(tile, random)
            parts.append((boxes + np.array([left, top, left, top]), scales, classes))
        corners, noise, class_ids = (
            torch.from_numpy(np.concatenate(part)) for part in zip(*parts, strict=True)
        )
        return Sample(
            torch.from_numpy(degrade(canvas, random)),
            Labels(corners.float(), noise.float(), class_ids),
        )

    def _layout(self, random: np.random.Generator) -> list[tuple[int, int, int, int]]:
        """Cut the canvas into one or two columns, each of one or two tiles."""
        height, width = self._recipe.crop_height, self._recipe.crop_width
        if random.random() < 0.15:
            return [(0, 0, width, height)]
        middle = int(width * random.uniform(0.3, 0.7))
        tiles = []
        for left, right in ((0, middle), (middle, width)):
            if random.random() < 0.6:
                cut = int(height * random.uniform(0.35, 0.65))
                tiles += [(left, 0, right, cut), (left, cut, right, height)]
            else:
                tiles.append((left, 0, right, height))
        return tiles

    def _tile(
        self, width: int, height: int, random: np.random.Generator
    ) -> tuple[Image, Floats, Floats, Ints]:
        size = np.array([width, height])
        zoom = np.exp(random.uniform(*np.log(_ZOOM)) + random.uniform(-0.08, 0.08, 2))
        if random.random() < _AROUND_OBJECT:
            frame, number = self._objects[random.choice(len(self._objects), p=self._chances)]
            corners = self._frames[frame].objects.boxes[number].reshape(2, 2)
            # Shrink an object that would overflow its tile.
            zoom *= np.clip((size / (zoom * np.ptp(corners, axis=0) + 1)).min(), 0.5, 1)
            image = _cached_image(self._frames[frame].image)
            centre = corners.mean(axis=0)
        else:
            frame = int(random.integers(len(self._frames)))
            image = _cached_image(self._frames[frame].image)
            centre = random.random(2) * image.shape[1::-1]
        zoomed = zoom * image.shape[1::-1]
        # A tile may overhang the frame a little, as the padding at inference does.
        slack = size - zoomed
        shift = size * random.uniform(0.2, 0.8, 2) - centre * zoom
        shift = shift.clip(np.minimum(slack - 16, 0), np.maximum(slack, 0))
        # Labels count from pixel corners and warpAffine from pixel centres.
        warp = np.column_stack([np.diag(zoom), shift + (zoom - 1) / 2])
        tile = cv2.warpAffine(image, warp, (width, height), borderValue=(GREY,) * 3)

        whole = self._frames[frame].objects.boxes * np.tile(zoom, 2) + np.tile(shift, 2)
        boxes = whole.clip(0, np.tile(size, 2))
        clear = (areas(boxes) >= _MIN_VISIBLE * areas(whole)) & (
            edge_scales(boxes).min(axis=1) >= _MIN_SIDE_PX
        )
        classes = np.where(clear, self._classes[frame], IGNORED)
        if random.random() < 0.5:
            tile = cv2.flip(tile, 1)
            boxes[:, [0, 2]] = width - boxes[:, [2, 0]]
        inside = areas(boxes) > 0
        scales = self._scales[frame] * np.tile(zoom, 2)
        return tile, boxes[inside], scales[inside], classes[inside]
