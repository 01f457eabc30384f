"""Labelled rectangles cut from the training frames, zoomed, flipped and recoloured."""

import os
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import NamedTuple

import cv2
import numpy as np

from udet_ros.datasets.frames import LabelledFrame
from udet_ros.io.images import read_image
from udet_ros.models.ssd.architecture import GREY
from udet_ros.settings import Settings
from udet_ros.structures.boxes import areas, edge_scales
from udet_ros.structures.letterbox import Letterbox
from udet_ros.training.augmentation import recolour
from udet_ros.training.labels import Labels, label_likelihoods, label_scales, unlabelled
from udet_ros.training.recipe import Recipe
from udet_ros.utils.arrays import Bools, Floats, Image, Ints
from udet_ros.utils.errors import UdetError

MIN_VISIBLE = 0.3
"""An object of which augmentation leaves a smaller share is ignored, unless it is close."""
_CLOSE_SHARE = 0.7
"""An object is close if what is left of it spans this share of its tile's height."""

_ZOOM = (0.55, 1.7)
"""Relative to the scale at which the detector sees the frame."""
_CLOSE_UP_HEIGHT = (0.8, 2.4)
"""Of the object, in heights of the tile."""
_THUMBNAIL_ZOOM = (1, 1.4)
_STRETCH = 0.12
_MIN_SIDE_PX = 3
_MIN_UPRIGHT_PX = 36
_MIN_CLOSE_UP_PX = 55
_UPRIGHT_CLOSE_UPS = 0.5
"""Their share. People are rarely large, and hard to know without their legs."""
_MARGIN = 0.07
"""Around a cut-out object, as a share of its height."""
_CACHE_SHARE = 0.25
"""Of the computer's memory, for decoded frames."""


class Tile(NamedTuple):
    """A rectangle of one frame."""

    image: Image
    """H x W x 3 uint8, BGR."""
    labels: Labels
    no_label: Bools
    """C + 1 marks of what may be there without a label: background, and classes the set lacks."""


class Tiles:
    """Cuts tiles at random, from each set by its weight, favouring rare classes."""

    def __init__(self, frames: Sequence[LabelledFrame], recipe: Recipe) -> None:
        self._frames, self._magnification = frames, recipe.architecture.magnification
        self._classes = classes = recipe.architecture.classes
        self._labels = [
            Labels(
                frame.objects.boxes,
                label_scales(frame, recipe.box_loss),
                label_likelihoods(frame.dataset, frame.objects.names.tolist(), classes),
            )
            for frame in frames
        ]
        self._objects = [
            (frame, int(number))
            for frame, labels in enumerate(self._labels)
            for number in np.flatnonzero(labels.is_object)
        ]
        if not self._objects:
            raise UdetError(f"the training labels hold no object of {', '.join(classes)}")
        owners = [(frames[frame], number) for frame, number in self._objects]
        weights = _object_weights(owners)
        boxes = np.array([frame.objects.boxes[number] for frame, number in owners])
        visible = np.array([frame.objects.occlusions[number] < 1 for frame, number in owners])
        widths, heights = edge_scales(boxes).T[:2]
        tall = heights > 1.7 * widths
        upright = visible & tall & (heights >= _MIN_UPRIGHT_PX) & (boxes[:, 0] > 1)
        # Running totals, to draw from. Large objects stay sharper when they are enlarged.
        self._any, self._upright = weights.cumsum(), (weights * upright).cumsum()
        large = weights * heights * (heights >= _MIN_CLOSE_UP_PX)
        self._large = large.cumsum()
        self._large_upright = (large * tall).cumsum()
        sizes = Counter(frame.dataset for frame in frames)
        self._any_frame = np.cumsum([f.dataset.weight / sizes[f.dataset] for f in frames])
        self._cache: dict[int, Image] = {}
        self._cache_bytes = _CACHE_SHARE * os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")

    def preload(self, processes: int) -> None:
        """Decode the frames that fit in memory, for forked loaders to share.

        `processes` is the number of training processes on this computer, which each do so.
        """
        self._cache_bytes /= processes

        def load(frame: int) -> None:
            if self._cache_bytes > 0:
                self._image(frame)

        with ThreadPoolExecutor(os.cpu_count()) as pool:
            list(pool.map(load, range(len(self._frames))))

    def scene(
        self, width: int, height: int, random: np.random.Generator, around_object: float = 0.75
    ) -> Tile:
        """Cut a tile of this size in pixels, which is around an object with this probability."""
        size = np.array([width, height])
        jitter = np.exp(random.uniform(*np.log(_ZOOM))) * _stretch(random)
        if random.random() < around_object:
            frame, corners = self._draw_object(self._any, random)
            image = self._image(frame)
            zoom = self._scale(image) * jitter
            # Shrink an object that would overflow its tile.
            zoom *= np.clip((size / (zoom * np.ptp(corners, axis=0) + 1)).min(), 0.6, 1)
            centre = corners.mean(axis=0)
        else:
            frame = _draw(self._any_frame, random)
            image = self._image(frame)
            zoom = self._scale(image) * jitter
            centre = random.random(2) * image.shape[1::-1]
        return self._cut(
            frame, image, zoom, _shift(image, zoom, centre, size, random), size, random
        )

    def close_up(self, width: int, height: int, random: np.random.Generator) -> Tile:
        """Cut a tile that one object fills or overflows, as it does just ahead of the camera."""
        totals = self._large_upright if random.random() < _UPRIGHT_CLOSE_UPS else self._large
        if not totals[-1]:
            return self.thumbnail(width, height, random)
        size = np.array([width, height])
        frame, corners = self._draw_object(totals, random)
        image, sides = self._image(frame), np.ptp(corners, axis=0)
        zoom = height / sides[1] * np.exp(random.uniform(*np.log(_CLOSE_UP_HEIGHT)))
        zoom *= _stretch(random)
        centre = corners.mean(axis=0) + sides * random.uniform((-0.2, -0.35), 0.15)
        return self._cut(
            frame, image, zoom, _shift(image, zoom, centre, size, random), size, random
        )

    def thumbnail(self, width: int, height: int, random: np.random.Generator) -> Tile:
        """Cut a tile that shows most of a frame's height, where walls must not pass for trucks."""
        frame, size = _draw(self._any_frame, random), np.array([width, height])
        image = self._image(frame)
        zoom = height / len(image) * random.uniform(*_THUMBNAIL_ZOOM) * _stretch(random)
        centre = random.random(2) * image.shape[1::-1]
        return self._cut(
            frame, image, zoom, _shift(image, zoom, centre, size, random), size, random
        )

    def upright(self, height: float, random: np.random.Generator) -> Tile | None:
        """Cut out an unhidden object that is taller than wide, such as a person, if there is one.

        It is about `height` pixels tall, or less if that would enlarge it too much.
        """
        if not self._upright[-1]:
            return None
        frame, corners = self._draw_object(self._upright, random)
        image, sides = self._image(frame), np.ptp(corners, axis=0)
        zoom = min(height / sides[1], _ZOOM[1] * self._scale(image)) * _stretch(random)
        size = np.ceil(zoom * (sides + 2 * _MARGIN * sides[1])).astype(int)
        return self._cut(frame, image, zoom, size / 2 - zoom * corners.mean(axis=0), size, random)

    def _image(self, frame: int) -> Image:
        image = self._cache.get(frame)
        if image is None:
            image = read_image(self._frames[frame].image)
            if self._cache_bytes > 0:
                self._cache[frame] = image
                self._cache_bytes -= image.nbytes
        return image

    def _scale(self, image: Image) -> float:
        return _inference_scale(image.shape[1], image.shape[0], self._magnification)

    def _draw_object(self, totals: Floats, random: np.random.Generator) -> tuple[int, Floats]:
        """Return a frame's index, and the 2 x 2 corners of one of its objects."""
        frame, number = self._objects[_draw(totals, random)]
        return frame, self._labels[frame].boxes[number].reshape(2, 2)

    def _cut(
        self,
        frame: int,
        image: Image,
        zoom: Floats,
        shift: Floats,
        size: Ints,
        random: np.random.Generator,
    ) -> Tile:
        """Cut the tile in which the frame's point p lies at zoom * p + shift, or mirror that."""
        is_shrunk = zoom.max() < 0.9 * self._scale(image)
        pixels, zoom, shift = _resample(image, zoom, shift, size)
        boxes, scales, likelihoods = self._labels[frame]
        whole = (boxes.reshape(-1, 2, 2) * zoom + shift).reshape(-1, 4)
        scales = scales * [*zoom, *zoom]
        if random.random() < 0.5:
            pixels = cv2.flip(pixels, 1)
            whole[:, [0, 2]] = size[0] - whole[:, [2, 0]]
        if is_shrunk and random.random() < 0.4:
            # A shrunken object is sharper than a distant one.
            pixels = cv2.GaussianBlur(
                pixels, (3, 3), random.uniform(0.4, 0.8) * self._magnification
            )

        boxes = whole.clip(0, [*size, *size])
        left, (widths, heights) = areas(boxes), edge_scales(boxes).T[:2]
        is_close = (heights >= _CLOSE_SHARE * size[1]) & (left >= MIN_VISIBLE / 3 * areas(whole))
        is_clear = is_close | (left >= MIN_VISIBLE * areas(whole))
        is_clear &= np.minimum(widths, heights) >= _MIN_SIDE_PX
        labels = Labels(boxes, scales, likelihoods).ignoring(~is_clear)
        return Tile(
            recolour(pixels, random),
            Labels(*(part[left > 0] for part in labels)),
            unlabelled(self._frames[frame].dataset, self._classes),
        )


@cache
def _inference_scale(width: int, height: int, magnification: float) -> float:
    """Return the network's pixels for each of a frame's, at the default pixel budget."""
    return 1 / Letterbox.fit(width, height, Settings().pixel_budget, magnification).zoom[1]


def _object_weights(objects: Sequence[tuple[LabelledFrame, int]]) -> Floats:
    """Return how often to centre a tile on each object, given by its frame and its index there.

    Each set gets its weight. Within it, a class's share grows with the square root of its count,
    and so does a drive's share of the class. That lifts rare classes and short drives without
    repeating their few objects until they are memorised.
    """

    def totals(groups: Sequence[object], values: Floats) -> Floats:
        numbers = {group: number for number, group in enumerate(set(groups))}
        members = np.array([numbers[group] for group in groups])
        return np.asarray(np.bincount(members, values)[members])

    sets = [frame.dataset for frame, _ in objects]
    classes = [(frame.dataset, frame.objects.names[number]) for frame, number in objects]
    drives = [(frame.drive, group) for (frame, _), group in zip(objects, classes, strict=True)]
    weights = totals(drives, np.ones(len(objects))) ** -0.5
    weights *= totals(classes, weights) ** -0.5
    return np.asarray(weights / totals(sets, weights) * [dataset.weight for dataset in sets])


def _draw(totals: Floats, random: np.random.Generator) -> int:
    """Draw an index, given the running totals of the weights."""
    return int(totals.searchsorted(random.random() * totals[-1], "right"))


def _shift(
    image: Image, zoom: Floats, centre: Floats, size: Ints, random: np.random.Generator
) -> Floats:
    """Return a shift that brings `centre` into the tile, and keeps the tile inside the frame.

    A tile may overhang the frame a little, as the padding at inference does.
    """
    slack = size - zoom * image.shape[1::-1]
    shift = size * random.uniform(0.2, 0.8, 2) - centre * zoom
    return np.asarray(shift.clip(np.minimum(slack - 16, 0), np.maximum(slack, 0)))


def _resample(
    image: Image, zoom: Floats, shift: Floats, size: Ints
) -> tuple[Image, Floats, Floats]:
    """Return the tile p -> zoom * p + shift of an image, with the zoom and shift really used.

    They are rounded so that whole pixels map to whole pixels, as `cv2.resize` needs. It is three
    times as fast as a warp.
    """
    low = np.rint(-shift / zoom).clip(0, np.subtract(image.shape[1::-1], 1)).astype(int)
    high = np.rint((size - shift) / zoom).clip(low + 1, image.shape[1::-1]).astype(int)
    first = np.where(low > 0, 0, np.rint(shift).clip(0, size - 1)).astype(int)
    at_border = high == image.shape[1::-1]
    last = np.where(at_border, np.rint(zoom * high + shift).clip(first + 1, size), size).astype(int)
    pixels = cv2.resize(image[low[1] : high[1], low[0] : high[0]], (last - first).tolist())
    if (last - first < size).any():
        (left, top), (right, bottom) = first.tolist(), (size - last).tolist()
        padding = top, bottom, left, right
        pixels = cv2.copyMakeBorder(pixels, *padding, cv2.BORDER_CONSTANT, value=(GREY,) * 3)
    zoom = (last - first) / (high - low)
    return pixels, zoom, first - zoom * low


def _stretch(random: np.random.Generator) -> Floats:
    return np.exp(random.uniform(-_STRETCH, _STRETCH, 2))
