"""Labelled rectangles cut from the training frames, zoomed, flipped and recoloured."""

from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np

from udet_ros.datasets.frames import LabelledFrame
from udet_ros.io.images import read_image
from udet_ros.models.ssd.architecture import GREY
from udet_ros.structures.boxes import areas, edge_scales
from udet_ros.training.label_noise import label_scales
from udet_ros.training.photometry import recolour
from udet_ros.training.recipe import Recipe
from udet_ros.utils.arrays import Floats, Image, Ints
from udet_ros.utils.errors import UdetError

IGNORED = -1
"""The class of a region that is neither an object to learn nor background."""

MIN_VISIBLE = 0.3
"""An object of which augmentation leaves a smaller share is ignored."""

_ZOOM = (0.5, 1.6)
_STRETCH = 0.1
_MIN_SIDE_PX = 4
_MIN_UPRIGHT_PX = 30
_MARGIN = 0.07
"""Around a cut-out object, as a share of its height."""
_cached_image = lru_cache(maxsize=1500)(read_image)  # 2 GB of KITTI frames.


class Tile(NamedTuple):
    """H x W x 3 uint8 BGR pixels, and their G labels as `mosaics.Labels` describes them."""

    image: Image
    boxes: Floats
    scales: Floats
    classes: Ints


class Tiles:
    """Cuts tiles at random, favouring rare classes and short drives."""

    def __init__(self, frames: Sequence[LabelledFrame], recipe: Recipe) -> None:
        self._frames, self._magnification = frames, recipe.architecture.magnification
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
        boxes = np.array([frames[f].objects.boxes[number] for f, number in self._objects])
        hidden = np.array([frames[f].objects.occlusions[number] for f, number in self._objects])
        widths, heights = edge_scales(boxes).T[:2]
        upright = (heights > widths) & (heights >= _MIN_UPRIGHT_PX) & (hidden < 1)
        self._any, self._upright = weights.cumsum(), (weights * upright).cumsum()

    def scene(
        self, width: int, height: int, random: np.random.Generator, around_object: float = 0.75
    ) -> Tile:
        """Cut a tile of this size in pixels, which is around an object with this probability."""
        size = np.array([width, height])
        zoom = self._magnification * np.exp(random.uniform(*np.log(_ZOOM))) * _stretch(random)
        if random.random() < around_object:
            frame, corners = self._choose(self._any, random)
            # Shrink an object that would overflow its tile.
            zoom *= np.clip((size / (zoom * np.ptp(corners, axis=0) + 1)).min(), 0.5, 1)
            centre = corners.mean(axis=0)
        else:
            frame = int(random.integers(len(self._frames)))
            centre = random.random(2) * self._image(frame).shape[1::-1]
        # A tile may overhang the frame a little, as the padding at inference does.
        slack = size - zoom * self._image(frame).shape[1::-1]
        shift = size * random.uniform(0.2, 0.8, 2) - centre * zoom
        shift = shift.clip(np.minimum(slack - 16, 0), np.maximum(slack, 0))
        return self._cut(frame, zoom, shift, size, random)

    def upright(self, height: float, random: np.random.Generator) -> Tile | None:
        """Cut out an unhidden object that is taller than wide, such as a person, if there is one.

        It is about `height` pixels tall, or less if that would enlarge it too much.
        """
        if not self._upright[-1]:
            return None
        frame, corners = self._choose(self._upright, random)
        sides = np.ptp(corners, axis=0)
        zoom = min(height / sides[1], _ZOOM[1] * self._magnification) * _stretch(random)
        size = np.ceil(zoom * (sides + 2 * _MARGIN * sides[1])).astype(int)
        return self._cut(frame, zoom, size / 2 - zoom * corners.mean(axis=0), size, random)

    def _image(self, frame: int) -> Image:
        return _cached_image(self._frames[frame].image)

    def _choose(self, totals: Floats, random: np.random.Generator) -> tuple[int, Floats]:
        """Draw by running totals of the objects' weights. Return a frame and 2 x 2 corners."""
        frame, number = self._objects[totals.searchsorted(random.random() * totals[-1], "right")]
        return frame, self._frames[frame].objects.boxes[number].reshape(2, 2)

    def _cut(
        self, frame: int, zoom: Floats, shift: Floats, size: Ints, random: np.random.Generator
    ) -> Tile:
        # Labels count from pixel corners and warpAffine from pixel centres.
        warp = np.column_stack([np.diag(zoom), shift + (zoom - 1) / 2])
        image = cv2.warpAffine(self._image(frame), warp, size.tolist(), borderValue=(GREY,) * 3)
        if zoom.max() < self._magnification and random.random() < 0.6:
            # A shrunken object is sharper than a distant one.
            image = cv2.GaussianBlur(image, (0, 0), random.uniform(0.4, 0.8) * self._magnification)

        whole = self._frames[frame].objects.boxes * np.tile(zoom, 2) + np.tile(shift, 2)
        boxes = whole.clip(0, np.tile(size, 2))
        clear = (areas(boxes) >= MIN_VISIBLE * areas(whole)) & (
            edge_scales(boxes).min(axis=1) >= _MIN_SIDE_PX
        )
        classes = np.where(clear, self._classes[frame], IGNORED)
        if random.random() < 0.5:
            image = cv2.flip(image, 1)
            boxes[:, [0, 2]] = size[0] - boxes[:, [2, 0]]
        inside = areas(boxes) > 0
        scales = self._scales[frame] * np.tile(zoom, 2)
        return Tile(recolour(image, random), boxes[inside], scales[inside], classes[inside])


def _stretch(random: np.random.Generator) -> Floats:
    return np.exp(random.uniform(-_STRETCH, _STRETCH, 2))
